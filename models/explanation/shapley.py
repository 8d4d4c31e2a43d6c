"""Shapley values of a row's parts, its players, against some background rows.

A coalition of players is worth the model's answer for a row that has their values, and a background row's
for the others. A player's Shapley value is what it adds when it joins, on average over the orders in which
all could join and over the background rows. In any one order the gains add up to the answer less the
background's, so an average over only some orders does too (Štrumbelj and Kononenko, 2014).
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from modelkiln.models.common.types import Array, row_chunks


class Game(NamedTuple):
    worth: Callable[[Array, Array], Array]
    """`worth(members, background)` gives (m, outputs), for m coalitions as booleans (m, players) and the
    index of the background row that completes each."""
    differs: Array
    """(background rows, players): whether the player's value is another than that background row's."""
    empty: Array
    """(background rows, outputs): the worth of no players."""
    row_size: int
    """About how many values one row holds, which sets how many are made at once."""


def coalitions(players: int, pairs: int) -> int:
    """The most coalitions that `shapley_values` tries on each background row."""
    return min(1 << players, 2 * pairs * players)


def shapley_values(game: Game, pairs: int) -> Array:
    """Each player's value, (players, outputs), from that many pairs of orders for each background row.

    The values are exact where trying every coalition costs no more.
    """
    players = game.differs.shape[1]
    return _exact(game) if coalitions(players, pairs) == 1 << players else _sampled(game, pairs)


def _exact(game: Game) -> Array:
    backgrounds, players = game.differs.shape
    codes, bits = np.arange(1 << players), 1 << np.arange(players)
    members = codes[:, None] & bits > 0
    background, code = np.divmod(np.arange(backgrounds << players), 1 << players)
    parts = row_chunks(len(code), game.row_size)
    worth = np.concatenate([game.worth(members[code[part]], background[part]) for part in parts])
    worth = worth.reshape(backgrounds, len(codes), -1).mean(axis=0)
    # The share of all orders in which a player joins one particular coalition of each size.
    shares = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
    others = [codes[codes & bit == 0] for bit in bits]
    gains = (worth[each | bit] - worth[each] for each, bit in zip(others, bits, strict=True))
    return np.array([shares[np.bitwise_count(each)] @ gain for each, gain in zip(others, gains, strict=True)])


def _sampled(game: Game, pairs: int) -> Array:
    backgrounds, players = game.differs.shape
    orders, places = _orders(players, backgrounds * pairs)
    background = np.arange(len(orders)) // (2 * pairs)
    # A player with the background's own value changes nothing, so its step is not run.
    order, step = np.nonzero(np.take_along_axis(game.differs[background], orders, axis=1))
    values = np.zeros((players, game.empty.shape[1]))
    if not len(order):
        return values
    after = np.concatenate(
        [
            game.worth(places[order[part]] <= step[part, None], background[order[part]])
            for part in row_chunks(len(order), game.row_size)
        ]
    )
    is_first = np.diff(order, prepend=-1) > 0
    before = np.where(is_first[:, None], game.empty[background[order]], np.roll(after, 1, axis=0))
    np.add.at(values, orders[order, step], after - before)
    return values / len(orders)


@lru_cache(maxsize=64)
def _orders(players: int, pairs: int) -> tuple[Array, Array]:
    """Orders of the players, the same each time, and each player's place in them.

    Each is followed by its reverse. Such a pair is exact for a model in which no more than two players act
    together (Mitchell and others, 2022).
    """
    forwards = np.random.default_rng(0).permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
    orders = np.stack([forwards, forwards[:, ::-1]], axis=1).reshape(-1, players)
    return orders, orders.argsort(axis=1)
