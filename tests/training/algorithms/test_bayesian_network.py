import numpy as np
import pandas as pd
import pytest

from modelkiln.models.common.errors import Invalid
from modelkiln.training.algorithms.graphical.states import bin_numbers
from support.fits import dataset, plan, train

ROWS = 1500


def network(data, **fields):
    return train(data, algorithm="bayesian_network", **fields)


def passengers():
    rng = np.random.default_rng(0)
    deck, crew = rng.choice(["upper", "lower", ""], ROWS, p=[0.3, 0.6, 0.1]), rng.random(ROWS) < 0.1
    fare = np.where(crew, 0, np.where(deck == "upper", 80, 10) * rng.lognormal(0, 0.2, ROWS)).round(2)
    age = np.where((deck == "lower") & (rng.random(ROWS) < 0.4), np.nan, rng.integers(1, 80, ROWS))
    day = np.datetime64("2024-01-01") + rng.integers(300, size=ROWS)
    return {"deck": deck, "crew": crew, "fare": fare, "age": age, "day": day}


@pytest.fixture(scope="module")
def model():
    return network(dataset(**passengers()))


def test_it_finds_the_relations_and_no_others(model):
    edges = {frozenset(edge) for edge in model.details["edges"]}
    assert {frozenset(("deck", "fare")), frozenset(("crew", "fare")), frozenset(("deck", "age"))} <= edges
    assert not any("day" in edge for edge in edges)
    assert (model.task, model.operations, model.codes) == ("generation", ["sample"], [])
    assert model.details["pair_similarity"] > model.details["pair_similarity_unrelated"]


def test_samples_keep_point_masses_gaps_and_the_form_of_the_values(model):
    drawn, real = model.sample(10_000), pd.DataFrame(passengers())
    assert ((drawn.fare == 0) == (drawn.crew == 1)).all()
    assert (drawn.fare == 0).mean() == pytest.approx((real.fare == 0).mean(), abs=0.01)
    for deck in "upper", "lower", "":
        ours, theirs = drawn[drawn.deck == deck], real[real.deck == deck]
        assert len(ours) / len(drawn) == pytest.approx(len(theirs) / ROWS, abs=0.02)
        assert ours.fare.median() == pytest.approx(theirs.fare.median(), rel=0.05)
        assert ours.age.isna().mean() == pytest.approx(theirs.age.isna().mean(), abs=0.02)
    assert drawn.age[drawn.deck == "upper"].notna().all()
    assert drawn.fare.equals(drawn.fare.round(2))
    assert not (drawn.age.dropna() % 1).any()
    assert not (drawn.day % 86_400).any()
    assert drawn.fare.max() <= real.fare.nlargest(5).mean() + 0.01 < real.fare.max()


def test_a_column_can_depend_on_two_others_unless_a_tree_is_asked_for():
    a, b = np.random.default_rng(0).integers(3, size=(2, 600))
    data = dataset(a=a, b=b, total=a + b)
    free, tree = network(data).sample(2000), network(data, params={"max_parents": 1})
    assert (free.a + free.b == free.total).all()
    assert len(tree.details["edges"]) == 2


def test_with_a_target_it_classifies_by_what_naive_bayes_cannot_see():
    rng = np.random.default_rng(0)
    a, b = rng.choice(["p", "q"], (2, 400))
    model = network(dataset(y=np.where(a == b, "same", "other"), a=a, b=b, c=rng.random(400)), target="y")
    assert (model.operations, model.metrics.test["accuracy"]) == (["predict", "sample"], 1)
    assert not any("c" in edge for edge in model.details["edges"])
    same = model.sample(200, label=1)
    assert (same.a == same.b).all()
    unknown = model.run(dataset(a=["p", "new", ""], b=["new", "p", ""], c=[np.nan, 9, 9]))
    np.testing.assert_allclose(unknown["probabilities"], 0.5, atol=0.1)


def test_its_probabilities_are_the_classes_shares_and_a_gap_is_evidence():
    x = np.repeat([1, 2, np.nan], 1000)
    y = np.tile(np.arange(1000), 3) < np.repeat([100, 500, 800], 1000)
    model = network(dataset(y=y, x0=x), target="y", test_size=0)
    np.testing.assert_allclose(
        model.run(dataset([[1], [2], [np.nan]]))["probabilities"][:, 1], [0.1, 0.5, 0.8], atol=0.01
    )


def test_rows_that_were_exported_twice_prove_no_relation():
    x = np.random.default_rng(0).normal(size=(150, 4))
    assert len(network(dataset(np.r_[x, x])).details["edges"]) <= 1


def test_a_few_halves_do_not_make_all_ages_fractions():
    ages = np.r_[np.arange(100) // 2, 3.5, 20.5, 41.5]
    assert not (network(dataset(age=ages)).sample(500).age % 1).any()


def test_it_can_be_tuned():
    model = network(dataset(**passengers()), target="crew", tune={"folds": 2})
    assert (model.metrics.tuning.best.keys(), model.metrics.test["accuracy"]) == ({"bins", "max_parents"}, 1)


@pytest.mark.parametrize("seed", range(30))
def test_states_hold_several_rows_and_their_pieces_lie_within_them(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(5, 400)
    column = np.where(rng.random(rows) < rng.random(), 0, rng.standard_cauchy(rows).round(rng.integers(3)))
    binned = bin_numbers(column, rng.integers(2, 20), is_date=False)
    assert np.bincount(np.searchsorted(binned.cuts, column)).min() >= 5
    for state, pieces in enumerate(binned.pieces[:-1]):
        assert set(np.searchsorted(binned.cuts, np.r_[pieces.lows, pieces.highs])) == {state}


@pytest.mark.parametrize(
    "columns",
    [{"a": [1, 2]}, {"a": ["x", "y"] * 3}, {"a": [1e-200, 3e-200] * 9, "b": [np.nan] * 18, "c": [7] * 18}],
    ids=["two rows", "one category", "tiny, empty and constant"],
)
def test_the_smallest_tables(columns):
    assert len(network(dataset(**columns), features=list(columns)).sample(3)) == 3


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"task": "classification"}, "`target` is missing"),
        ({"target": "fare"}, "too many to be classes"),
        ({"tune": {}}, "makes none"),
        ({"params": {"self_training": True}}, "this task is generation"),
        ({"preprocess": {"pca": 2}}, "takes neither"),
    ],
)
def test_refusals(fields, words):
    with pytest.raises(Invalid, match=words):
        plan(dataset(**passengers()), algorithm="bayesian_network", **fields)
