import numpy as np
import pytest
from scipy.linalg import hankel

from modelkiln.models.common.errors import Invalid
from support.fits import dataset, plan, train
from support.service import npz

TIMES = np.arange(64)


def waves(rows, count=2, seed=0):
    rng = np.random.default_rng(seed)
    return np.sin(rng.uniform(0.2, 2.5, (rows, count, 1)) * TIMES + rng.uniform(0, 7, (rows, count, 1))).sum(
        1
    )


def noisy(clean):
    return clean + np.random.default_rng(1).normal(0, 0.1, clean.shape)


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def restore(model, x):
    return model.runtime.run({"numbers": np.asarray(x, float)})["reconstruction_numbers"]


@pytest.fixture(scope="module")
def model():
    return train(dataset(noisy(waves(20))), algorithm="hankel")


def test_the_rank_is_found_from_hidden_samples(model):
    assert (model.details["components"], model.details["window"], model.codes) == (4, 32, [])
    assert model.details["fill_rmse"] == pytest.approx(0.11, abs=0.03)  # hidden samples have noise too


def test_a_whole_trace_comes_back_as_by_an_exact_svd(model):
    (trace,) = noisy(waves(1, seed=2))
    matrix = hankel(trace[:32], trace[31:])
    left, singular, right = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
    low_rank = left[:, :4] * singular[:4] @ right[:4] + matrix.mean(axis=0)
    expected = [low_rank[::-1].diagonal(offset).mean() for offset in range(-31, 33)]
    outputs = model.runtime.run({"numbers": trace[None]})
    np.testing.assert_allclose(outputs["reconstruction_numbers"][0], expected, atol=1e-6)
    np.testing.assert_allclose(outputs["projection"][0], singular[:4] / np.sqrt(matrix.size), rtol=0.05)


@pytest.mark.parametrize(
    "gaps",
    [np.random.default_rng(3).random((30, 64)) < 1 / 4, abs(TIMES - 30) < 6, TIMES > 57],
    ids=["scattered", "a run", "the end"],
)
def test_gaps_in_traces_of_new_frequencies_are_filled_more_closely_than_the_noise(model, gaps):
    clean, gaps = waves(30, seed=2), np.broadcast_to(gaps, (30, 64))
    errors = restore(model, np.where(gaps, np.nan, noisy(clean))) - clean
    assert rmse(errors[gaps]) < 0.1
    assert rmse(errors[~gaps]) < 0.07


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e90, 0), (1, 1e6)])
def test_units_and_offsets_change_nothing(model, scale, offset):
    x = np.where(TIMES % 7 == 3, np.nan, noisy(waves(3, seed=2)))
    np.testing.assert_allclose(
        (restore(model, x * scale + offset) - offset) / scale, restore(model, x), atol=1e-6
    )


def test_traces_with_fewer_components_or_samples_than_the_model(model):
    wave = np.sin(0.7 * TIMES)
    found = restore(model, [wave, np.full(64, 5), np.where(TIMES == 9, 5, np.nan), np.full(64, np.nan)])
    np.testing.assert_allclose(found, [wave, np.full(64, 5), np.full(64, 5), np.zeros(64)], atol=1e-6)


def test_constant_and_empty_samples_keep_their_places_and_a_label_is_left_out():
    x = waves(4, count=1)
    x[:, 0], x[:, 20] = 0, np.nan
    model = train(dataset(x, station=list("abab")), algorithm="hankel", params={"components": 3})
    assert (len(model.signature.inputs), model.codes) == (64, ["column_left_out"])
    np.testing.assert_allclose(restore(model, x)[:, 20], waves(4, count=1)[:, 20], atol=0.1)


@pytest.mark.parametrize(
    ("data", "fields", "words"),
    [
        (dataset(waves(9)[:, :1]), {}, "transpose the table"),
        (dataset(np.ones((9, 8, 8))), {}, "no images"),
        (dataset(waves(4), mid=list("abab"), last=[1, 2, 3, 4]), {}, "unlike 'mid'"),
        (dataset(waves(9)), {"params": {"window": 64}}, "less than the 64 samples"),
        (dataset(waves(9)), {"params": {"components": 32}}, "at most 31"),
        (dataset(waves(9)), {"preprocess": {"scale": "standard"}}, "own units"),
    ],
)
def test_what_is_no_trace_is_refused_before_the_job(data, fields, words):
    with pytest.raises(Invalid, match=words):
        plan(data, algorithm="hankel", **fields)


@pytest.mark.parametrize(("form", "length"), [("npz", 64), ("csv", 63)])
def test_a_file_without_a_header_keeps_a_sample_that_every_trace_lacks(api, form, length):
    x = waves(4)
    x[:, [20, 63]] = np.nan  # the last could be a CSV file's stray delimiter
    text = "\n".join(",".join(map(str, row)).replace("nan", "") for row in x.tolist())
    assert len(api.upload(npz(x=x) if form == "npz" else text.encode())["columns"]) == length
