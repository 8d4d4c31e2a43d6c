import numpy as np
import pytest

from modelkiln.training.core.monitor import Monitor
from modelkiln.training.diagnostics.sample_quality import MEASURES, measure, warn_about_samples
from modelkiln.training.diagnostics.table_similarity import table_similarity
from support.fits import dataset, train

ANGLES = np.arange(8) * np.pi / 4
MODES = 2 * np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def gaussians(rows, *, modes=8, seed=0):
    rng = np.random.default_rng(seed)
    return MODES[rng.integers(modes, size=rows)] + rng.normal(scale=0.05, size=(rows, 2))


def assess(samples, rows):
    labels, monitor = np.zeros(len(rows), int), Monitor()
    found = measure(samples, labels, rows, labels, np.arange(len(rows)), discrete=False)
    warn_about_samples(found, monitor, has_steps=True)
    return found, [warning.code for warning in monitor.warnings]


def test_fresh_real_rows_measure_as_perfect():
    found, codes = assess(gaussians(1000, seed=1), gaussians(1000))
    assert [found[name] for name in ("precision", "coverage", "spread", "novelty")] == pytest.approx(
        [1, 1, 1, 1], abs=0.08
    )
    assert codes == []


@pytest.mark.parametrize(
    ("samples", "code"),
    [
        (np.tile(MODES[0] + 0.5, (1000, 1)), "mode_collapse"),
        (gaussians(1000, modes=3, seed=1), "mode_collapse"),
        (np.random.default_rng(0).normal(0, 1.4, (1000, 2)), "poor_samples"),
        (gaussians(1000) + 1e-5, "copies_training_rows"),
    ],
)
def test_each_fault_gets_its_own_warning(samples, code):
    assert assess(samples, gaussians(1000))[1] == [code]


def test_a_lost_relation_shows_in_its_pair_and_in_no_column():
    a, c = np.tile(["x", "y"], 200).astype(object), np.repeat([0.0, 1.0], 200)
    real = {"a": a, "b": 1.0 * (a == "x"), "c": c}
    found = table_similarity(real, real | {"b": np.tile([0.0, 0.0, 1.0, 1.0], 100)})
    assert found == {
        "column_similarity": 1,
        "pair_similarity": pytest.approx((0.5 + 1 + 1) / 3),
        "pair_similarity_unrelated": pytest.approx((0.5 + 1 + 1) / 3),
        "worst_pair": ["a", "b"],
    }
    assert table_similarity(real, real)["pair_similarity"] == pytest.approx(1)


@pytest.mark.parametrize("lost", [np.nan, 0])
def test_lost_gaps_and_point_masses_lower_the_similarity_by_their_share(lost):
    values = np.random.default_rng(0).normal(size=1000)
    found = table_similarity({"a": np.r_[values, np.full(250, lost)]}, {"a": values})
    assert (found["column_similarity"], found["pair_similarity"]) == (pytest.approx(0.8), None)


def test_every_table_generator_has_the_same_figures():
    rng = np.random.default_rng(0)
    size = rng.normal(size=300)
    data = dataset(y=rng.random(300) < 0.5, size=size, weight=size + rng.normal(0, 0.1, 300))
    mixture, naive = (train(data, algorithm=name).details for name in ("gaussian_mixture", "naive_bayes"))
    for details in mixture, naive:
        assert set(MEASURES) < details.keys()
        assert details["column_similarity"] > 0.9
    assert mixture["pair_similarity"] > 0.85 > 0.3 > mixture["pair_similarity_unrelated"]
    assert naive["pair_similarity"] == pytest.approx(naive["pair_similarity_unrelated"], abs=0.05)
    assert naive["worst_pair"] == ["size", "weight"]


def test_a_column_with_one_value_does_not_make_repeated_rows_look_like_copies():
    bonus = np.r_[4321.75, np.full(199, np.nan)]
    data = dataset(y=np.arange(200) % 2 == 0, pay=np.arange(200) % 25 * 1000.0, bonus=bonus)
    assert train(data, algorithm="naive_bayes").details["copied_by_chance"] == 1
