"""Shapley values against their definition: the mean gain over every order."""

from itertools import permutations

import numpy as np
import pytest

from modelkiln.models.explanation.shapley import Game, shapley_values


def game(function, row, background, row_size=1):
    def worth(members, at):
        return function(np.where(members, row, background[at]))[:, None]

    return Game(worth, row != background, function(background)[:, None], row_size)


def by_definition(function, row, background):
    values, orders = np.zeros(len(row)), list(permutations(range(len(row))))
    for order in orders:
        rows = background.copy()
        for player in order:
            before = function(rows).mean()
            rows[:, player] = row[player]
            values[player] += function(rows).mean() - before
    return values / len(orders)


def tangled(x):
    """It ignores the last column."""
    return np.tanh(x[:, :-1].prod(axis=1)) + x[:, :-1].max(axis=1)


def pairwise(x):
    return x[:, 0] * np.sin(x[:, 1]) + np.maximum(x[:, 2], x[:, 3]) + x[:, 0] * x[:, 4]


def rows(seed, players):
    """Rounded, so that the row shares some values with the background."""
    values = np.random.default_rng(seed).normal(size=(7, players)).round(0) + 0.5
    return values[0], values[1:]


@pytest.mark.parametrize("players", [2, 3, 5])
def test_with_enough_orders_the_values_are_exact(players):
    row, background = rows(players, players)
    found = shapley_values(game(tangled, row, background), pairs=4)[:, 0]
    np.testing.assert_allclose(found, by_definition(tangled, row, background), atol=1e-12)


@pytest.mark.parametrize("row_size", [1, 10**6])
def test_one_pair_of_orders_is_exact_where_columns_act_in_twos(row_size):
    row, background = rows(0, 6)
    found = shapley_values(game(pairwise, row, background, row_size), pairs=1)[:, 0]
    np.testing.assert_allclose(found, by_definition(pairwise, row, background), atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_sampled_values_add_up_come_close_and_give_an_idle_column_nothing(seed):
    row, background = rows(seed, 6)
    found = shapley_values(game(tangled, row, background), pairs=4)[:, 0]
    assert found.sum() == pytest.approx(tangled(row[None])[0] - tangled(background).mean(), abs=1e-12)
    assert found[-1] == 0
    np.testing.assert_allclose(found, by_definition(tangled, row, background), atol=0.15)


def test_a_row_like_the_background_has_no_effects():
    assert not shapley_values(game(tangled, np.ones(6), np.ones((2, 6))), pairs=1).any()
