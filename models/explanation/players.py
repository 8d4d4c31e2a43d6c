"""The parts of a row that get an effect each: its cells, and the words of its texts."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Signature
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.words import word_pattern

MAX_WORDS = 300
"""How many different words of one text are players. Any later ones are together one more."""


class Player(NamedTuple):
    column: str
    word: str | None = None


def most_players(signature: Signature) -> int:
    return sum(MAX_WORDS + 1 if c.type == "text" else 1 for c in signature.inputs if not c.unused)


@cache
def _word_splitter() -> re.Pattern[str]:
    return re.compile(f"({word_pattern()})")


class Text:
    """A text from which words can be left out. A word counts once, however often and in whatever case."""

    def __init__(self, text: str) -> None:
        self._pieces = np.array(_word_splitter().split(text), object)  # every second one is a word
        self.words: list[str | None] = []
        """As each was first written. None stands for the rest of the text."""
        self._owners = np.zeros(len(self._pieces) // 2, int)
        places: dict[str | None, int] = {}
        for i, word in enumerate(self._pieces[1::2].tolist()):
            key = word.lower() if len(places) < MAX_WORDS or word.lower() in places else None
            if key not in places:
                places[key] = len(self.words)
                self.words.append(key and word)
            self._owners[i] = places[key]
        self.words = self.words or [None]

    def with_only(self, members: Array) -> list[str]:
        """The text for each coalition of its words, (m, words). Without any, it is blank."""
        pieces = np.tile(self._pieces, (len(members), 1))
        pieces[:, 1::2][~members[:, self._owners]] = ""
        rows = zip(pieces.tolist(), np.count_nonzero(members, axis=1).tolist(), strict=True)
        return ["".join(row) if has_words else "" for row, has_words in rows]


class RowPlayers:
    """The players of one row, and the rows that their coalitions make."""

    def __init__(self, signature: Signature, row: Batch) -> None:
        self._row, self.players = row, list[Player]()
        self._first: dict[str, Array] = {}
        """For each input of the graph, the first player of each column."""
        self._texts: list[tuple[int, slice, Text]] = []
        self.characters = 0
        for part, columns in (NUMBERS, signature.numbers), (STRINGS, signature.strings):
            first = []
            for position, column in enumerate(columns):
                start = len(self.players)
                first.append(-1 if column.unused else start)  # the model ignores it, so any player will do
                if column.unused:
                    continue
                if column.type == "text":
                    text = Text(row[part][position])
                    self.players += [Player(column.name, word) for word in text.words]
                    self._texts.append((position, slice(start, len(self.players)), text))
                    self.characters += len(row[part][position])
                else:
                    self.players.append(Player(column.name))
            if columns:
                self._first[part] = np.array(first)

    def differ_from(self, background: Batch, rows: int) -> Array:
        """(background rows, players): whether a player's value is another than that row's."""
        differs = np.ones((rows, len(self.players)), bool)
        for part, first in self._first.items():
            own, others = self._row[part], background[part]
            unequal = (own != others) & ((own == own) | (others == others))  # two NaNs are alike
            differs[:, first[first >= 0]] = unequal[:, first >= 0]
        return differs

    def rows(self, members: Array, background: Batch) -> Batch:
        """For each coalition, the row with its members' values and otherwise its background row's."""
        batch = {
            part: np.where(members[:, first], self._row[part], background[part])
            for part, first in self._first.items()
        }
        for position, players, text in self._texts:
            batch[STRINGS][:, position] = text.with_only(members[:, players])
        return batch
