"""The settings that `tune` and `auto` choose among."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from modelkiln.models.catalog.base import Algorithm, Grid
from modelkiln.models.jobs.recipe import Preprocess

PREPROCESS = "preprocess."


@dataclass
class Candidate:
    """An algorithm with its parameters and its preprocessing."""

    entry: Algorithm
    preprocess: Preprocess

    def value(self, name: str) -> Any:
        """The value of a parameter as a grid names it: `C`, or `preprocess.polynomial`."""
        owner = self.preprocess if name.startswith(PREPROCESS) else self.entry
        return getattr(owner, name.removeprefix(PREPROCESS))

    def changed(self, values: dict[str, Any]) -> "Candidate":
        params, steps = self.entry.model_dump(exclude_unset=True), self.preprocess.model_dump()
        for name, value in values.items():
            (steps if name.startswith(PREPROCESS) else params)[name.removeprefix(PREPROCESS)] = value
        return Candidate(
            self.entry.parse(params, within="tune.grid"),
            Preprocess.parse(steps, within="tune.grid.preprocess"),
        )

    def combinations(self, grid: Grid) -> list["Candidate"]:
        return [self.changed(dict(zip(grid, values, strict=True))) for values in product(*grid.values())]
