import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelkiln.models.artifact.conformal import MAX_KEPT, Calibration, members
from modelkiln.models.common.errors import Invalid
from support.fits import dataset, train


def of_misses(misses):
    return Calibration.of(np.asarray(misses, float), np.zeros(len(misses)))


@pytest.mark.parametrize(
    ("rows", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (20, 0.9, 19), (99, 0.07, 7), (1, 0.5, 1)]
)
def test_the_limit_has_the_finite_sample_rank(rows, coverage, rank):
    assert of_misses(range(rows, 0, -1)).limit(coverage) == pytest.approx(rank, rel=1e-3)


@given(st.integers(MAX_KEPT, 20_000), st.integers(1, 999))
def test_thinning_many_rows_only_ever_widens_and_by_little(rows, thousandths):
    rank = -(-thousandths * (rows + 1) // 1000)
    limit = of_misses(range(1, rows + 1)).limit(thousandths / 1000)
    assert rank <= limit <= (rank + math.ceil(rows / MAX_KEPT)) * 1.001


def test_too_few_rows_are_refused_with_what_would_do():
    with pytest.raises(
        Invalid, match=r"needs 19 test rows, and this version had 18\. Ask for at most 0\.947,"
    ):
        of_misses(range(18)).limit(0.95)
    assert of_misses(range(18)).limit(0.947) == pytest.approx(17, rel=1e-3)


def test_a_set_is_never_empty():
    assert members(np.array([[0.6, 0.4], [0.05, 0.95]]), -0.9).tolist() == [[True, False], [False, True]]


def regression(rng, rows):
    x = rng.normal(size=(rows, 12))  # so many that errors on the training rows would be too small
    return x, x[:, 0] + rng.standard_t(2, rows) * (1 + np.abs(x[:, 1]))


def classification(rng, rows):
    x = rng.normal(size=(rows, 12))
    return x, np.array(list("abcd"))[(x[:, :4] + rng.gumbel(size=(rows, 4))).argmax(axis=1)]


@pytest.mark.parametrize(("algorithm", "draw"), [("least_squares", regression), ("logistic", classification)])
def test_over_many_seeds_the_coverage_is_the_one_asked_for(algorithm, draw):
    """With 14 test rows, the plain 0.8 quantile would cover 0.76."""
    covered = []
    for seed in range(70):
        rng = np.random.default_rng(seed)
        model = train(dataset(*draw(rng, 40)), dataset(*draw(rng, 14)), algorithm=algorithm, target="y")
        (x, y), limit = draw(rng, 300), model.calibration.limit(0.8)
        outputs = model.run(dataset(x))
        if model.classes:
            covered.append((members(outputs["probabilities"], limit) & (y[:, None] == model.classes)).any(1))
        else:
            low, high = model.calibration.intervals(outputs["prediction"], limit).T
            covered.append((low <= y) & (y <= high))
    assert np.mean(covered) == pytest.approx(0.8, abs=0.025)


def test_a_class_that_training_lacked_caps_the_coverage():
    calibration = Calibration.of(np.tile([0.7, 0.3], (99, 1)), np.arange(99) % 3)
    assert calibration.limit(0.66) == pytest.approx(-0.3, rel=1e-3)
    with pytest.raises(Invalid, match=r"33 of the 99 .* at most 0\.66,"):
        calibration.limit(0.67)
