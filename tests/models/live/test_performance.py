"""Live metrics, and the two tests of significance."""

from datetime import UTC, datetime

import numpy as np
import pytest
from scipy.stats import ttest_rel

from modelkiln.models.artifact.manifest import Manifest, Metrics
from modelkiln.models.live.answers import Answers
from modelkiln.models.live.performance import compare_versions, measure_performance
from modelkiln.models.live.trials import Canary
from modelkiln.models.monitoring.significance import jackknife


def regression(test=None):
    metrics = Metrics(train={}, test=test, baseline=None)
    return Manifest.model_construct(
        task="regression", classes=None, target="y", lineage=None, metrics=metrics
    )


def blocks(errors, times=0.0, first_id=0):
    ids = [str(first_id + row) for row in range(len(errors))]
    values = np.column_stack([errors, np.zeros(len(errors))])
    return Answers(ids, np.broadcast_to(times, len(ids)), values).blocks()


@pytest.mark.parametrize("rows", [20, 100_000])
def test_the_jackknife_agrees_with_the_t_test(rows):
    one, other = np.random.default_rng(0).normal(size=(2, rows))
    error = jackknife(lambda some: (one - other)[some].mean(), rows)
    if rows == 20:  # a row for each block, which is exact
        assert error.p_value((one - other).mean()) == pytest.approx(ttest_rel(one, other).pvalue)
    assert error.standard_error == pytest.approx((2 / rows) ** 0.5, rel=0.4)


def test_luck_is_seldom_called_a_difference_and_a_difference_is_found():
    rng, false_alarms, false_winners = np.random.default_rng(0), 0, 0
    for _ in range(100):
        tested, live, rival = rng.normal(size=50), rng.normal(size=400), rng.normal(size=400)
        manifest = regression({"rows": 50, "rmse": float(np.sqrt(np.mean(tested**2)))})
        false_alarms += measure_performance(manifest, blocks(live), None).degraded
        false_winners += bool(compare_versions((2, 1), (manifest,) * 2, (blocks(live), blocks(rival))).better)
    assert false_alarms <= 4
    assert false_winners <= 10
    assert measure_performance(manifest, blocks(3 * live), None).degraded
    assert not measure_performance(manifest, blocks(3 * live[:29]), None).degraded
    assert not measure_performance(regression(), blocks(3 * live), None).degraded


def test_versions_are_compared_on_the_ids_that_they_share():
    errors, manifests = np.random.default_rng(0).normal(size=300), (regression(),) * 2
    # Only a paired test can find a gain of 1% on so few rows.
    found = compare_versions(
        (2, 1), manifests, (blocks(1.01 * errors[100:], first_id=100), blocks(errors[:200]))
    )
    assert (found.rows, found.better) == (100, 1)
    assert found.against_metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors[100:200] ** 2)))
    same = compare_versions((2, 1), manifests, (blocks(errors), blocks(errors)))
    assert (same.better, same.confidence) == (None, 0)
    apart = compare_versions((2, 1), manifests, (blocks(errors, first_id=300), blocks(errors)))
    assert (apart.rows, apart.better, "`shadow`" in apart.summary) == (0, None, True)


def test_one_row_among_very_many_makes_no_winner():
    errors, manifests = np.ones(100_000), (regression(),) * 2
    for row in range(3):
        found = compare_versions(
            (2, 1), manifests, (blocks(errors + (np.arange(100_000) == row)), blocks(errors))
        )
        assert (found.better, found.confidence) == (None, pytest.approx(0.67, abs=0.02))


def test_errors_too_large_to_square_are_still_judged():
    manifest = regression({"rows": 50, "rmse": 1.0})
    wild = blocks(np.full(40, 1e300))
    assert measure_performance(manifest, wild, None).degraded
    assert compare_versions((2, 1), (manifest,) * 2, (wild, blocks(np.ones(40)))).better == 1


@pytest.mark.parametrize(
    ("length", "expected"),
    [
        ("day", {"01-31": 1, "02-01": 3, "02-02": 5, "05-01": 7}),
        (None, {"01-26": 2, "02-02": 5, "04-27": 7}),
        ("month", {"01-01": 1, "02-01": 4, "05-01": 7}),
    ],
)
def test_periods_go_by_the_time_of_the_answer(length, expected):
    days = [(5, 1), (1, 31), (2, 1), (2, 2)]  # 1 February 2026 is a Sunday
    times = [datetime(2026, *day, 23, 59, tzinfo=UTC).timestamp() for day in days]
    periods = measure_performance(regression(), blocks([7, 1, 3, 5], times), length).periods
    assert [(f"{each.start:%m-%d}", each.metrics["mae"]) for each in periods] == list(expected.items())


def test_a_canary_keeps_its_ids_when_its_share_grows():
    def taken(share, version=2):
        canary = Canary(version=version, share=share)
        return {each for each in range(2000) if canary.takes([str(each), "other"])}

    assert set() == taken(0) < taken(0.1) < taken(0.3) < taken(1) == set(range(2000))
    assert len(taken(0.3)) == pytest.approx(600, abs=60)
    assert taken(0.3, version=3) != taken(0.3)
