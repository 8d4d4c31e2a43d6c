"""Writes the saved figures into docs/serving-speed.md, and draws its chart. It runs in `.bench/tools`."""

import json
import re
from collections import defaultdict
from statistics import median, quantiles

from matplotlib.figure import Figure

from benchmarks.serving.paths import RESULTS, ROOT

PAGE, CHART = ROOT / "docs/serving-speed.md", ROOT / "docs/serving-speed.png"
OURS = "modelkiln"
PEERS = ("mosec", "mosec-batching", "mlserver", "bentoml", "fastapi")
ORDER = (OURS, "no-worker", *PEERS, "asgi", "granian")
# Our workload, the other side's workload, and the servers whose fastest it is compared with.
COMPARISONS = (
    ("row-1", "row-1", PEERS),
    ("row-32", "row-32", PEERS),
    *(("row-32", "row-32", (server,)) for server in ("mlserver", "bentoml", "fastapi")),
    ("json", "json", PEERS),
    ("npy", "json", PEERS),
    ("lenet", "lenet", PEERS),
    ("lightgbm", "lightgbm", ("mlserver",)),
    ("object", "row-32", (OURS,)),
    *((work, work, ("mlserver",)) for work in ("v2-1", "v2-32", "v2-json")),
)


class Speeds:
    def __init__(self):
        self.rounds, self.titles = defaultdict(list), {}
        for path in sorted(RESULTS.glob("speed-*.json")):
            figures = json.loads(path.read_text())
            self.rounds[figures["work"], figures["server"]] = figures["rounds"]
            self.titles |= figures["titles"]
        self.works = list(dict.fromkeys(work for work, *_ in COMPARISONS))

    def values(self, work, server, name="rate"):
        return [figures[name] for figures in self.rounds[work, server]]

    def middle(self, work, server, name="rate"):
        return median(self.values(work, server, name))

    def servers(self, work):
        return [server for server in ORDER if self.rounds[work, server]]

    def is_complete(self):
        pairs = [(work, OURS) for work in self.works]
        pairs += [(work, server) for _, work, servers in COMPARISONS for server in servers]
        counts = {len(self.rounds[pair]) for pair in pairs}
        return len(counts) == 1 and counts != {0}


def table(*rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def quartiles(values):
    return ", ".join(f"{value:.2f}" for value in quantiles(values)[::2])


def ratios(speeds):
    yield "Workload", "Against", "Ratio", "Quartiles"
    for work, their_work, servers in COMPARISONS:
        best = max(servers, key=lambda server: speeds.middle(their_work, server))
        pairs = zip(speeds.values(work, OURS), speeds.values(their_work, best), strict=True)
        ratio = median(rounds := [ours / theirs for ours, theirs in pairs])
        against = speeds.titles[best] + ("" if work == their_work else ", given lists")
        yield speeds.titles[work], against, f"**{ratio:.2f}×**", quartiles(rounds)


def rates(speeds):
    def cell(work, server):
        if not speeds.rounds[work, server]:
            return ""
        rate, p50, p99 = (speeds.middle(work, server, name) for name in ("rate", "p50", "p99"))
        return f"{rate:,.0f} ({p50:.2g} / {p99:.3g})" if p50 < 10 else f"{rate:,.0f} ({p50:.0f} / {p99:.0f})"

    servers = speeds.servers("row-32")
    yield "", *(speeds.titles[server] for server in servers)
    for work in speeds.works:
        yield speeds.titles[work], *(cell(work, server) for server in servers)


def sizes(speeds):
    yield "", "Memory, MB", "Cold start, s"
    for server in speeds.servers("size"):
        memory, start = (speeds.middle("size", server, name) for name in ("memory", "start"))
        yield speeds.titles[server], f"{memory:.0f}", f"{start:.2f}"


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


def main():
    if not (speeds := Speeds()).is_complete():
        raise SystemExit("The page is left as it is: some servers or works have no saved figures.")
    tables = {make.__name__: table(*make(speeds)) for make in (ratios, rates, sizes)}
    for make in latency, scaling, keys, drift, memory:
        if (path := RESULTS / f"{make.__name__}.json").exists():
            tables[make.__name__] = table(*make(json.loads(path.read_text())))
    page = PAGE.read_text()
    for name, text in tables.items():
        page = re.sub(rf"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1\n{text}\n\n\2", page, flags=re.DOTALL)
        print(text, end="\n\n")
    PAGE.write_text(page)
    draw(speeds)


if __name__ == "__main__":
    main()
