"""Several numeric targets, from the request to each kind of answer."""

import io

import numpy as np
import pytest

from modelkiln.models.common.errors import Invalid
from modelkiln.models.jobs.task import Target, make_task
from support.fits import dataset, plan, train
from support.service import npy, npz, ok, reference, refused, version_path

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, size=(200, 2))
SCALES = np.array([1e-3, 1e6])
Y = (X @ [[1, 1], [1, -1]] + 0.02 * RNG.normal(size=(200, 2))) * SCALES
TABLE = dataset(X, small=Y[:, 0], large=Y[:, 1])
BOTH = ["small", "large"]


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("least_squares", {}),
        ("lms", {}),
        ("kernel_ridge", {}),
        ("svm", {}),
        ("rvm", {}),
        ("auto", {}),
        ("mlp", {"epochs": 40}),
    ],
)
def test_targets_of_any_scale_are_learned_alike(algorithm, params):
    fitted = train(TABLE, algorithm=algorithm, params=params, target=BOTH[::-1])
    assert (fitted.target, fitted.targets, fitted.format_version) == (None, BOTH[::-1], 2)
    assert all(each["r2"] > 0.97 for each in fitted.metrics.test["per_target"].values())
    predicted = fitted.predict(X[:5])[:, ::-1] / SCALES
    assert predicted == pytest.approx(Y[:5] / SCALES, abs=0.25)
    assert fitted.pipeline.predict(X[:5])[:, ::-1] / SCALES == pytest.approx(predicted, abs=1e-3)


def test_no_overall_metric_depends_on_the_units():
    task, predicted = make_task("regression", targets=BOTH), Y + RNG.normal(size=Y.shape) * SCALES * [1, 0.1]
    own, common = (Target(task, Y / unit).evaluate({"prediction": predicted / unit}) for unit in (1, SCALES))
    assert [own[m.name] for m in task.metrics] == pytest.approx([common[m.name] for m in task.metrics])
    assert own["r2"] == pytest.approx(np.mean([each["r2"] for each in own["per_target"].values()]))
    assert own["per_target"]["large"]["mae"] == pytest.approx(np.abs(predicted - Y)[:, 1].mean())


def test_a_retraining_needs_the_same_targets_in_the_same_order():
    live = train(TABLE, algorithm="least_squares", target=BOTH)
    assert "its target is" in train(TABLE, algorithm="lms", target=BOTH[::-1], live=live).promotion.reason
    noise = np.random.default_rng(1).normal(size=200) * SCALES[0]
    shifted = dataset(X + 1e-6, small=Y[:, 0], large=Y[:, 1])
    spoiled = dataset(X + 1e-3, small=Y[:, 0] + 3 * np.abs(noise), large=Y[:, 1])
    worse = train(spoiled, shifted, algorithm="least_squares", target=BOTH, live=live).promotion
    assert worse.comparison.worse
    assert not worse.promoted


def test_a_row_with_one_blank_target_is_dropped():
    data = dataset(X, small=Y[:, 0], large=np.r_[np.nan, Y[1:, 1]])
    fitted = train(data, algorithm="least_squares", target=BOTH, test_size=0)
    assert (fitted.metrics.train["rows"], fitted.warning("blank_target").column) == (199, "large")


def test_a_list_of_one_is_a_single_target():
    _, planned = plan(TABLE, target=["small"])
    assert (planned.target, planned.targets) == ("small", [])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"algorithm": "logistic"}, "`logistic` takes one target"),
        ({"algorithm": "gan"}, "`gan` takes one target"),
        ({"task": "classification"}, "classification takes one target"),
        ({"target": ["small", "kind"]}, "must all be numbers"),
        ({"target": ["small", "small"]}, "twice"),
        ({"target": []}, "a list of names"),
        ({"target": ["small", "larg"]}, "Did you mean 'large'"),
        ({"features": ["x0", "large"]}, "holds the target 'large'"),
        ({"order_by": "large"}, "names the target 'large'"),
    ],
)
def test_what_cannot_work_is_refused_before_any_fit(fields, words):
    with pytest.raises(Invalid, match=words):
        plan(dataset(X, small=Y[:, 0], large=Y[:, 1], kind=["a", "b"] * 100), **{"target": BOTH} | fields)


def test_every_kind_of_answer(api):
    lines = [f"{a},{small},{b},{large},{1 + i % 2}" for i, (a, b, small, large) in enumerate(np.c_[X, Y])]
    file = "\n".join(["a,small,b,large,n", *lines]).encode()
    job = api.train(file, target=BOTH, weight="n", algorithm="least_squares")
    expected, name = pytest.approx([1.5e-3, 5e5], rel=0.05), reference(job)
    assert (api.version(job)["targets"], api.version(job)["target"]) == (BOTH, None)

    answer = api.call("/predict", job, inputs=[[1, 0.5]], coverage=0.8)
    assert answer["targets"] == BOTH
    assert answer["predictions"][0] == expected
    low, high = np.transpose(answer["intervals"][0])
    assert (high - low) / SCALES == pytest.approx([0.05, 0.05], rel=0.5)

    def as_file(accept, **query):  # without a header, the targets or the weight
        headers = {"content-type": "text/csv", "accept": accept}
        return api.http.post("/predict", params={"model": name, **query}, content="1,0.5\n", headers=headers)

    titles, cells = (line.split(",") for line in as_file("text/csv", coverage=0.8).text.splitlines())
    assert titles[:4] == ["prediction_small", "prediction_large", "interval_low_small", "interval_high_small"]
    assert list(map(float, cells)) == [*answer["predictions"][0], *np.ravel(answer["intervals"])]
    assert np.load(io.BytesIO(as_file("application/x-npy").content)).tolist() == answer["predictions"]

    tensor = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [1, 0.5]}
    (output,) = ok(api.http.post(f"/v2/models/{job['model']}/infer", json={"inputs": [tensor]}))["outputs"]
    assert output["shape"] == [1, 2]
    assert output["data"] == expected
    scored = ok(api.http.post(f"/models/{job['model']}/invocations", json={"inputs": [[1, 0.5]]}))
    assert scored["predictions"] == answer["predictions"]

    report = api.http.get(f"{version_path(job)}/report").text
    assert "True against predicted: large" in report
    assert "rmse of small" in report
    refused(api.submit(file, target="small,large", algorithm="logistic"), 422, "takes one target")
    refused(api.submit(file, target="[kg]"), 422, "no column '[kg]'")


def test_images_with_several_numbers(api):
    rng = np.random.default_rng(0)
    places, images = rng.integers(1, 7, size=(200, 2)), np.zeros((200, 8, 8), np.uint8)
    images[np.arange(200), *places.T] = 255
    job = api.train(npz(x=images, y=places * [1, 1000]), algorithm="lenet", params={"epochs": 15})
    assert list(job["metrics"]["test"]["per_target"]) == ["label_1", "label_2"]
    assert min(each["r2"] for each in job["metrics"]["test"]["per_target"].values()) > 0.8
    assert api.upload(npy(images), npy(places))["label"] == ["label_1", "label_2"]
