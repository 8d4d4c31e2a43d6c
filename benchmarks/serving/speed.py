"""Rates, latencies, memory and cold starts.

A shared machine's speed changes from second to second. So the servers of a contest are started once, and
take many turns.
"""

import argparse
import contextlib
import os
import time
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from benchmarks.serving.load import load
from benchmarks.serving.results import save
from benchmarks.serving.servers import CLIENT_CORE, SERVERS, running
from benchmarks.serving.works import WORKS

SIZED_AT, WARMING_SECONDS = "row-1", 0.5
# In the order of their turns, so that modelkiln's falls between those of its nearest rivals.
MOSEC = "mosec", "modelkiln", "mosec-batching"
OTHERS = "mlserver", "bentoml", "fastapi"
BOUNDS = "asgi", "granian"


class Contest(NamedTuple):
    """Works, with the servers that take turns at each, and the method by which they do."""

    entrants: dict[str, tuple[str, ...]]
    rounds: int
    seconds: int = 1
    suspends: bool = True
    """Whether the servers that wait for their turn are suspended, or only idle."""
    sized: tuple[str, ...] = ()
    """The servers whose memory and cold start are measured too."""


def against_mosec(prefix):
    return {f"{prefix}{key}": MOSEC for key in ("row-1", "row-32", "json")} | {f"{prefix}npy": ("modelkiln",)}


CONTESTS = {
    "short": Contest(against_mosec(""), rounds=7),
    "long": Contest(against_mosec("real-"), rounds=4, seconds=3, suspends=False),
    "peers": Contest(
        {
            "row-1": ("mosec", "modelkiln", *OTHERS, *BOUNDS),
            "row-32": (*MOSEC, *OTHERS, *BOUNDS),
            "json": ("mosec", "modelkiln", *OTHERS, *BOUNDS),
            **dict.fromkeys(("v2-1", "v2-32", "v2-json"), ("modelkiln", "mlserver")),
            "lenet": ("mosec-batching", "modelkiln", *OTHERS),
            "lightgbm": ("mosec-batching", "modelkiln", "mlserver"),
            "object": ("modelkiln",),
        },
        rounds=4,
        sized=tuple(SERVERS),
    ),
}


class Field:
    """The running servers of a contest. modelkiln serves all models at once, and a peer only one."""

    def __init__(self, contest, stack):
        self._contest, self._stack, self._targets, self.sizes = contest, stack, {}, {}

    def _place(self, key, name):
        return name, None if SERVERS[name].protocol == "modelkiln" else WORKS[key].model

    def _awake(self, target):
        return target.awake() if self._contest.suspends else contextlib.nullcontext()

    def enter(self, key, name):
        """Start a server, unless it runs already, and warm it at a work."""
        work, place, start = WORKS[key], self._place(key, name), None
        request = work.request(SERVERS[name].protocol)
        if place not in self._targets:
            self._targets[place] = self._stack.enter_context(running(SERVERS[name], work.model))
            start = self._targets[place].await_answer(request)
            self._targets[place].await_rest()
        with self._awake(target := self._targets[place]):
            work.check(target.ask(request).json())
            load(target, request, work.connections, 60, during=partial(time.sleep, WARMING_SECONDS))
            if start and key == SIZED_AT and name in self._contest.sized:
                self.sizes[name] = {"start": start, "memory": target.megabytes()}

    def turn(self, key, name):
        """wrk's figures, the server's CPU µs for a request, and the share of a core that the others took."""
        work, target = WORKS[key], self._targets[self._place(key, name)]
        request, seconds = work.request(SERVERS[name].protocol), self._contest.seconds
        idle = (
            [] if self._contest.suspends else [each for each in self._targets.values() if each is not target]
        )
        with self._awake(target):
            target.await_answer(request)
            before = [each.cpu_seconds() for each in (target, *idle)]
            figures = load(target, request, work.connections, seconds)
            own, *others = (each.cpu_seconds() - at for each, at in zip((target, *idle), before, strict=True))
            work.check(target.ask(request).json())
        figures |= {"cpu": own / figures["requests"] * 1e6, "others": sum(others) / seconds}
        print(
            f"{key:12}{name:16}", *(f"{label} {value:,.2f} " for label, value in figures.items()), flush=True
        )
        return figures


def hold(contest):
    """Each work's and server's figures by round, and the servers' sizes."""
    pairs = [(key, name) for key, names in contest.entrants.items() for name in names]
    rounds = defaultdict(lambda: defaultdict(list))
    with contextlib.ExitStack() as stack:
        field = Field(contest, stack)
        for key, name in dict.fromkeys([(SIZED_AT, name) for name in contest.sized] + pairs):
            field.enter(key, name)
        for number in range(contest.rounds):
            for key, name in reversed(pairs) if number % 2 else pairs:
                rounds[key][name].append(field.turn(key, name))
    titles = {key: each.title for key, each in (WORKS | SERVERS).items()}
    return {"rounds": rounds, "sizes": field.sizes, "titles": titles}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contests", nargs="+", choices=CONTESTS)
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--works", nargs="+", choices=WORKS, help="only these, and print without saving")
    options = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    for name in options.contests:
        contest = CONTESTS[name]._replace(rounds=options.rounds or CONTESTS[name].rounds)
        if options.works:
            entrants = {key: names for key, names in contest.entrants.items() if key in options.works}
            hold(contest._replace(entrants=entrants, sized=()))
        else:
            save(name, hold(contest))


if __name__ == "__main__":
    main()
