import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, ImageInput, Input, Signature
from modelkiln.models.evaluation.input_summary import describe_inputs, profile_of
from modelkiln.models.monitoring.drift_test import detect_drift
from modelkiln.models.monitoring.drift_window import SLICE_ROWS, WINDOW_ROWS, RecentRows, Slice, latest


def watch(trained, *traffic, text=False, numbers="number"):
    if IMAGES in trained:
        signature = Signature(image=ImageInput(shape=trained[IMAGES].shape[1:], pixel_range=(0, 1)))
    else:
        kinds = {NUMBERS: numbers, STRINGS: "text" if text else "category"}
        inputs = [
            Input(name=f"{kinds[part]}{i}", type=kinds[part])
            for part, values in trained.items()
            for i in range(values.shape[1])
        ]
        signature = describe_inputs(Signature(inputs=inputs), trained, {}, [])
    recent, window = RecentRows(signature, profile := profile_of(signature, trained)), []
    for batch in traffic:
        recent.add(batch)
        window = latest(window + recent.take())
    return detect_drift(signature, profile, window)


def moved(drift):
    return [column.name for column in drift.columns if column.drifted]


def mixed(rng, rows, groups=1):
    """Normal, skewed, discrete and gappy numbers; a few categories, and a long tail of them."""
    shape = rows, groups
    gappy = np.where(rng.random(shape) < 0.1, np.nan, rng.random(shape))
    numbers = [rng.normal(size=shape), rng.lognormal(size=shape), rng.poisson(1, shape), gappy]
    strings = [rng.choice(["", "a", "b"], shape, p=[0.02, 0.8, 0.18]), rng.zipf(1.3, shape).astype(str)]
    return {NUMBERS: np.hstack(numbers), STRINGS: np.hstack(strings).astype(object)}


@pytest.mark.parametrize(("rows", "groups"), [(30, 1), (120, 1), (3000, 1), (120, 8)])
def test_under_5_percent_of_checks_raise_a_false_alarm(rows, groups):
    rng = np.random.default_rng(0)
    alarms = [watch(mixed(rng, rows, groups), mixed(rng, 500, groups)).drifted for _ in range(100)]
    assert np.mean(alarms) < 0.05


@pytest.mark.parametrize(("rows", "groups"), [(120, 1), (500, 40)])
@pytest.mark.parametrize("kind", range(4))
def test_one_deviation_is_found_within_500_rows_after_any_history(rows, groups, kind):
    for seed in range(10 if groups == 1 else 2):
        rng, column = np.random.default_rng(seed), kind * groups
        shifted = mixed(rng, 500, groups)
        shifted[NUMBERS][:, column] += (-1) ** seed * np.nanstd(shifted[NUMBERS][:, column])
        assert f"number{column}" in moved(watch(mixed(rng, rows, groups), mixed(rng, 2000, groups), shifted))


def test_gaps_and_unseen_categories_are_counted():
    rng = np.random.default_rng(0)
    traffic = mixed(rng, 400)
    traffic[NUMBERS][:60, 0], traffic[STRINGS][:45, 0] = np.nan, "new"
    drift = watch(mixed(rng, 2000), traffic)
    assert moved(drift) == ["number0", "category0"]
    assert (drift.rows, drift.columns[0].missing, drift.columns[4].unseen) == (400, 60, 45)


@pytest.mark.parametrize("value", [4, 6])
def test_a_constant_that_changes_has_drifted(value):
    assert watch({NUMBERS: np.full((100, 1), 5.0)}, {NUMBERS: np.full((50, 1), value * 1.0)}).drifted


def test_text_drifts_by_its_length_and_images_by_their_brightness():
    rng = np.random.default_rng(0)

    def texts(length):
        return {STRINGS: np.array([["x" * rng.poisson(length)] for _ in range(200)], object)}

    assert [watch(texts(30), texts(length), text=True).drifted for length in (30, 45)] == [False, True]
    trained, traffic = rng.random((2, 200, 6, 6, 1), np.float32)
    assert moved(watch({IMAGES: trained}, {IMAGES: traffic + 0.1})) == ["brightness"]


def test_a_large_sorted_file_is_no_drift():
    trained, traffic = np.random.default_rng(0).normal(size=(2, 5000, 1))
    assert not watch({NUMBERS: trained}, {NUMBERS: np.sort(traffic, axis=0)}).drifted


def test_no_cut_is_a_value_of_the_users():
    values = np.random.default_rng(0).normal(50_000, 9000, (300, 1)).round(2)
    profile = profile_of(Signature(inputs=[Input(name="pay", type="number")]), {NUMBERS: values})
    assert len(cuts := profile.columns[0].cuts) == 11
    assert not np.isin(cuts, values).any()


@given(st.lists(st.tuples(st.floats(0, 9), st.integers(1, SLICE_ROWS)), max_size=80))
def test_the_window_is_bounded_and_miscounts_nothing(arrivals):
    window = []
    for time, rows in arrivals:
        window = latest([*window, Slice(time, rows, np.array([rows], np.uint8))])
    total = sum(each.rows for each in window)
    assert min(WINDOW_ROWS, sum(rows for _, rows in arrivals)) <= total < WINDOW_ROWS + 2 * SLICE_ROWS
    assert [each.counts[0] for each in window] == [each.rows for each in window]


def test_the_training_rows_of_a_column_of_rare_categories_are_no_drift():
    trained = {STRINGS: (np.arange(500) % 400).astype(str).astype(object)[:, None]}
    assert not watch(trained, trained).drifted
    assert watch(trained, {STRINGS: trained[STRINGS] + "!"}).drifted


def years(rng, first, last, rows=500):
    return {NUMBERS: (rng.uniform(first, last, (rows, 1)) - 1970) * 365.2425 * 86_400}


@pytest.mark.parametrize(
    ("trained", "traffic", "drifted"),
    [
        ((2020, 2023), (2023, 2024), False),
        ((2020, 2023), (2021, 2024), False),  # a window that rolls on
        ((2020, 2023), (2022.9, 2023), False),
        ((2020, 2020), (2030, 2030), False),  # one day's export, then another's
        ((1990, 2020), (2019, 2022), False),
        ((1950, 2000), (1951, 2001), False),  # birth dates, a year on
        ((2020, 2023), (2018, 2020), True),
        ((1950, 2000), (1950, 1975), True),
        ((1950, 2000), (1980, 2000), True),
        ((1950, 2000), (1985, 2010), True),
    ],
)
def test_dates_that_only_move_on_are_no_drift(trained, traffic, drifted):
    rng = np.random.default_rng(0)
    drift = watch(years(rng, *trained, 2000), years(rng, *traffic), numbers="datetime")
    assert drift.drifted == drifted
    assert drifted or drift.columns[0].score < 0.08


def test_later_dates_drift_by_going_missing():
    rng = np.random.default_rng(0)
    traffic = years(rng, 2023, 2024)
    traffic[NUMBERS][:100] = np.nan
    assert watch(years(rng, 2020, 2023), traffic, numbers="datetime").columns[0].score == 0.2


@pytest.mark.parametrize(
    ("rows", "enough", "words"), [(29, False, "Cannot tell yet"), (30, True, "have drifted")]
)
def test_it_takes_30_rows_to_tell(rows, enough, words):
    drift = watch({NUMBERS: np.zeros((100, 1))}, {NUMBERS: np.ones((rows, 1))})
    assert (drift.enough_rows, drift.drifted, words in drift.summary) == (enough, enough, True)


def test_an_unused_column_does_not_drift():
    signature = Signature(inputs=[Input(name="same", type="number", unused=True)])
    recent = RecentRows(signature, profile := profile_of(signature, {NUMBERS: np.zeros((100, 1))}))
    recent.add({NUMBERS: np.ones((100, 1))})
    assert detect_drift(signature, profile, recent.take()).columns[0].score == 0
