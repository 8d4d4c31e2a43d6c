"""Explains a table model's answers, by running its graph on mixtures of a row and the background."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Manifest
from modelkiln.models.common.errors import Invalid, TooLarge
from modelkiln.models.common.labels import Costs, choose_classes
from modelkiln.models.common.types import Array, Batch, Label, count_rows, take_rows
from modelkiln.models.explanation.background import make_background
from modelkiln.models.explanation.players import RowPlayers, most_players
from modelkiln.models.explanation.shapley import Game, coalitions, shapley_values

# What one explanation may use, by estimate. The least that gives a fair one is used whatever it costs.
NANOSECONDS, MAX_GRAPH_ROWS = 8e6, 2048
MIN_PAIRS, MAX_BACKGROUND_ROWS = 3, 32
# The nanoseconds to make one graph row and hand it over, and those that any explanation takes.
PER_NUMBER, PER_STRING, PER_CHARACTER, PER_EXPLANATION = 20, 200, 200, 200_000
USUAL_WORDS = 20
TOKENS_PER_CHARACTER = 1 / 8  # a token has four, and a mixture has half of the words
ALWAYS_EXACT = 4  # players


class Reason(NamedTuple):
    column: str
    word: str | None
    """The word, for a reason within a text."""
    value: Any
    effect: float

    @property
    def title(self) -> str:
        return f"{self.column}: {self.word}" if self.word else self.column


class Explanation(NamedTuple):
    of: Label | None
    """The class or the target that is explained."""
    base: float
    reasons: list[Reason]
    other: float

    def fields(self) -> dict[str, Any]:
        """As a JSON object."""
        reasons = [
            {"column": each.column, "value": each.value, "effect": each.effect} for each in self.reasons
        ]
        return self._asdict() | {"reasons": reasons}


def check_explainable(manifest: Manifest) -> None:
    """Raise `Invalid` unless a version's answers can be explained."""
    if not manifest.signature.inputs:
        cause = "is for models of tables, and this one takes images or tensors. Leave it out"
    elif manifest.imported and not manifest.imported.independent:
        cause = "needs a model whose answer for a row depends on that row alone. Leave it out"
    elif not (manifest.profile or manifest.lineage):
        cause = "needs to know what usual rows are like. Import the model again with a `reference` dataset"
    else:
        return
    raise Invalid(f"`explain` {cause}.", code="unsupported_operation")


def values_per_row(manifest: Manifest, reasons: int) -> int:
    """The cells that so many reasons add to a row of a table: a name and an effect each, for each target."""
    return 2 * min(reasons, most_players(manifest.signature)) * len(manifest.targets or [manifest.target])


class Explainer:
    """Explains the answers of one version. A row's explanation depends on that row and the version alone."""

    def __init__(self, manifest: Manifest, run: Callable[[Batch], Batch], graph_nanoseconds: float) -> None:
        """`run` gives the `probabilities`, or else the `prediction`, of rows in the signature's layout."""
        self._manifest, self._signature, self._run = manifest, manifest.signature, run
        numbers, strings = len(self._signature.numbers), len(self._signature.strings)
        self._row_nanoseconds = graph_nanoseconds + PER_NUMBER * numbers + PER_STRING * strings
        self._character_nanoseconds: float = PER_CHARACTER
        if manifest.encoder:
            self._character_nanoseconds += 1e9 * manifest.encoder.token_seconds * TOKENS_PER_CHARACTER
        types = [column.type for column in self._signature.inputs if not column.unused]
        texts = types.count("text")
        if texts == len(types):
            self._rows = 1  # all would be blank
        else:
            players = len(types) + texts * (USUAL_WORDS - 1)
            affordable = self._affordable_rows(0) // (
                1 << players if players <= ALWAYS_EXACT else 2 * players
            )
            self._rows = min(max(affordable, MIN_PAIRS), MAX_BACKGROUND_ROWS)
        self.background = make_background(manifest, self._rows)
        self._background_outputs = run(self.background)

    def _affordable_rows(self, characters: int) -> int:
        return min(
            int(NANOSECONDS / (self._row_nanoseconds + self._character_nanoseconds * characters)),
            MAX_GRAPH_ROWS,
        )

    def _pairs(self, row: RowPlayers) -> int:
        """How many pairs of orders are tried on each background row."""
        players, each = len(row.players), self._affordable_rows(row.characters) // self._rows
        if players <= ALWAYS_EXACT or 1 << players <= each:
            return 1 << players  # more than enough for every coalition
        return max(each // (2 * players), math.ceil(MIN_PAIRS / self._rows))

    def _players(self, table: Batch) -> Iterator[RowPlayers]:
        for index in range(count_rows(table)):
            yield RowPlayers(self._signature, {name: values[index] for name, values in table.items()})

    def check_work(self, table: Batch, seconds: float) -> None:
        """Refuse rows whose explanations would take longer than that, by estimate."""
        left = 1e9 * seconds
        for index, row in enumerate(self._players(table)):
            graph_rows = self._rows * coalitions(len(row.players), self._pairs(row))
            left -= PER_EXPLANATION + graph_rows * (
                self._row_nanoseconds + self._character_nanoseconds * row.characters
            )
            if left < 0:
                cure = f"Send at most {index:,} rows at a time, or use /score." if index else "Raise it."
                raise TooLarge(f"`explain` would take longer than the `max_explain_seconds` setting. {cure}")

    def explain(
        self, table: Batch, cells: dict[str, list[Any]], outputs: Batch, most: int, costs: Costs
    ) -> list[list[Explanation]]:
        """Each row's explanations, one for each target, with up to `most` reasons.

        `cells` has the rows' values as users see them, and `outputs` the answers that are to be explained.
        """
        explanations: list[list[Explanation]] = []
        for index, row in enumerate(self._players(table)):
            own = take_rows(outputs, slice(index, index + 1))
            names, measure = self._explained(own, costs)
            game = self._game(row, measure)
            effects = shapley_values(game, self._pairs(row))
            parts = zip(
                names, measure(own)[0].tolist(), game.empty.mean(axis=0).tolist(), effects.T, strict=True
            )
            explanations.append([])
            for name, answer, base, own_effects in parts:
                reasons = _largest(row, own_effects, most, cells, index)
                other = answer - base - sum(reason.effect for reason in reasons)
                explanations[-1].append(Explanation(name, base, reasons, other))
        return explanations

    def _explained(self, own: Batch, costs: Costs) -> tuple[list[Any], Callable[[Batch], Array]]:
        """What is explained for a row with these outputs: its names, and how to read it from any outputs."""
        classes = self._manifest.classes
        if classes and PROBABILITIES in own:
            at = 1 if len(classes) == 2 else int(choose_classes(own[PROBABILITIES], costs)[0])
            return [classes[at]], lambda outputs: outputs[PROBABILITIES][:, [at]].astype(float)
        answer = own[PREDICTION]
        if classes or answer.dtype.kind != "f":  # a label without a probability counts 1 where it is given
            labels = answer.ravel()
            return (
                labels.tolist(),
                lambda outputs: 1.0 * (outputs[PREDICTION].reshape(-1, labels.size) == labels),
            )
        names: list[Any] = self._manifest.target_names
        names = names or [None] * answer.size
        return names, lambda outputs: outputs[PREDICTION].reshape(-1, answer.size).astype(float)

    def _game(self, row: RowPlayers, measure: Callable[[Batch], Array]) -> Game:
        def worth(members: Array, background: Array) -> Array:
            return measure(self._run(row.rows(members, take_rows(self.background, background))))

        size = len(row.players) + row.characters
        return Game(
            worth, row.differ_from(self.background, self._rows), measure(self._background_outputs), size
        )


def _largest(
    row: RowPlayers, effects: Array, most: int, cells: dict[str, list[Any]], index: int
) -> list[Reason]:
    reasons = []
    for at in np.argsort(-np.abs(effects), kind="stable")[:most].tolist():
        column, word = row.players[at]
        reasons.append(Reason(column, word, word or cells[column][index], float(effects[at])))
    return reasons
