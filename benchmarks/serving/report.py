"""Writes the saved figures into docs/serving-speed.md, and draws its chart. It runs in `.bench/tools`."""

import re
from itertools import product
from statistics import median, quantiles

from matplotlib.figure import Figure

from benchmarks.serving.paths import ROOT
from benchmarks.serving.results import saved

PAGE, CHART = ROOT / "docs/serving-speed.md", ROOT / "docs/serving-speed.png"
OURS = "modelkiln"
MOSEC = ("mosec", "mosec-batching")
PEERS = (*MOSEC, "mlserver", "bentoml", "fastapi")
ORDER = (OURS, "no-worker", *PEERS, "asgi", "granian")
# Our workload, and mosec's that it is compared with: mosec is given lists where modelkiln is given npy.
AGAINST_MOSEC = (("row-1", "row-1"), ("row-32", "row-32"), ("json", "json"), ("npy", "json"))
# The same, with the servers whose fastest it is compared with.
COMPARISONS = (
    *(
        (work, work, (server,))
        for work in ("row-32", "json")
        for server in ("mlserver", "bentoml", "fastapi")
    ),
    ("lenet", "lenet", PEERS),
    ("lightgbm", "lightgbm", MOSEC),
    ("lightgbm", "lightgbm", ("mlserver",)),
    ("object", "row-32", (OURS,)),
    *((work, work, ("mlserver",)) for work in ("v2-1", "v2-32", "v2-json")),
)


class Speeds:
    """The figures of one contest."""

    def __init__(self, figures):
        self.rounds, self.titles = figures["rounds"], figures["titles"]

    def values(self, work, server, name="rate"):
        return [figures[name] for figures in self.rounds[work][server]]

    def middle(self, work, server, name="rate"):
        return median(self.values(work, server, name))

    def servers(self, work):
        return [server for server in ORDER if server in self.rounds[work]]

    def compare(self, work, their_work, servers):
        """The fastest of those servers, and modelkiln's rate over its rate in each round."""
        entered = [server for server in servers if server in self.rounds[their_work]]
        best = max(entered, key=lambda server: self.middle(their_work, server))
        pairs = zip(self.values(work, OURS), self.values(their_work, best), strict=True)
        return best, [ours / theirs for ours, theirs in pairs]


def table(*rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def quartiles(values):
    return ", ".join(f"{value:.2f}" for value in quantiles(values, method="inclusive")[::2])


def mosec(short, long):
    yield "Workload", "Method", "Against", "Ratio", "Quartiles", "Requests a second", "CPU for a request, µs"
    methods = ("short turns", Speeds(short), ""), ("long turns", Speeds(long), "real-")
    for works, (method, speeds, prefix) in product(AGAINST_MOSEC, methods):
        work, their_work = (prefix + each for each in works)
        best, rounds = speeds.compare(work, their_work, MOSEC)
        both = (
            f"{speeds.middle(work, OURS, name):,.0f} / {speeds.middle(their_work, best, name):,.0f}"
            for name in ("rate", "cpu")
        )
        ratio = f"**{median(rounds):.2f}×**"
        yield speeds.titles[work], method, speeds.titles[best], ratio, quartiles(rounds), *both


def ratios(figures):
    speeds = Speeds(figures)
    yield "Workload", "Against", "Ratio", "Quartiles"
    for work, their_work, servers in COMPARISONS:
        best, rounds = speeds.compare(work, their_work, servers)
        against = speeds.titles[best] + ("" if work == their_work else ", given lists")
        yield speeds.titles[work], against, f"**{median(rounds):.2f}×**", quartiles(rounds)


def rates(figures):
    def cell(work, server):
        if server not in speeds.rounds[work]:
            return ""
        rate, p50, p99 = (speeds.middle(work, server, name) for name in ("rate", "p50", "p99"))
        return f"{rate:,.0f} ({p50:.2g} / {p99:.3g})" if p50 < 10 else f"{rate:,.0f} ({p50:.0f} / {p99:.0f})"

    speeds = Speeds(figures)
    servers = speeds.servers("row-32")
    yield "", *(speeds.titles[server] for server in servers)
    for work in speeds.rounds:
        yield speeds.titles[work], *(cell(work, server) for server in servers)


def sizes(figures):
    yield "", "Memory, MB", "Cold start, s"
    for server in ORDER:
        size = figures["sizes"][server]
        yield figures["titles"][server], f"{size['memory']:.0f}", f"{size['start']:.2f}"


def latency(figures):
    yield "Meanwhile", "For, s", "Requests", "p50, ms", "p99, ms", "Slowest, ms", "Slowest health check, ms"
    for title, found in figures.items():
        times = (f"{found[name]:.1f}" for name in ("p50", "p99", "max", "health"))
        yield title, f"{found['seconds']:.0f}", f"{found['requests']:,}", *times


def scaling(figures):
    yield "Workload", "1 process", "2 processes", "Ratio"
    for title, by_processes in figures.items():
        one, two = map(median, by_processes)
        yield title, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}×"


def cost(figures, *titles):
    yield "Workload", *titles, "Ratio", "Quartiles"
    for title, (plain, burdened) in figures.items():
        rounds = [one / other for one, other in zip(burdened, plain, strict=True)]
        middles = f"{median(plain):,.0f}", f"{median(burdened):,.0f}", f"{median(rounds):.2f}×"
        yield title, *middles, quartiles(rounds)


def keys(figures):
    return cost(figures, "No keys", "With a key and a rate limit")


def drift(figures):
    return cost(figures, "Traffic not counted", "Counted, as by default")


def memory(figures):
    shown = figures[1], figures[len(figures) // 2], figures[-1]
    yield "After requests", *(f"{count:,}" for count, _ in shown)
    yield "Memory, MB", *(f"{size:.1f}" for _, size in shown)


def draw(speeds):
    figure = Figure((11, 6), layout="constrained")
    works = ("row-1", "row-32", "json", "lenet")
    for axes, work in zip(figure.subplots(2, 2).flat, works, strict=True):
        servers = [server for server in speeds.servers(work) if server != "granian"]
        for place, server in enumerate(servers):
            values, middle = speeds.values(work, server), speeds.middle(work, server)
            colour = {OURS: "#c8501e", "asgi": "#d5d9dd"}.get(server, "#8494a3")
            axes.barh(place, middle, color=colour)
            axes.plot(values, [place] * len(values), "|", color="black", markersize=6)
            axes.annotate(
                f"{middle:,.0f}", (max(values), place), (6, 0), textcoords="offset points", va="center"
            )
        axes.set_yticks(range(len(servers)), [speeds.titles[server] for server in servers])
        axes.set_title(speeds.titles[work], loc="left", fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Requests a second on one core. Bars are medians, and ticks are single rounds.")
    figure.savefig(CHART, dpi=110)


# What makes each table, and the saved figures that it takes.
TABLES = {
    mosec: ("short", "long"),
    **dict.fromkeys((ratios, rates, sizes), ("peers",)),
    **{make: (make.__name__,) for make in (latency, scaling, keys, drift, memory)},
}


def main():
    """A table without saved figures is left as it is."""
    page = PAGE.read_text()
    for make, names in TABLES.items():
        if all(results := list(map(saved, names))):
            machines = " and ".join(dict.fromkeys(each["machine"] for each in results))
            text = f"{table(*make(*(each['figures'] for each in results)))}\n\nMeasured on: {machines}."
            block = rf"(<!-- {make.__name__} -->\n).*?(<!-- end -->)"
            page = re.sub(block, rf"\1\n{text}\n\n\2", page, flags=re.DOTALL)
            print(text, end="\n\n")
    PAGE.write_text(page)
    if peers := saved("peers"):
        draw(Speeds(peers["figures"]))


if __name__ == "__main__":
    main()
