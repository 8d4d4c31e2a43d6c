import numpy as np
import pytest

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import MIB
from modelkiln.models.dataset.table import Column
from support.fits import dataset, plan

RNG = np.random.default_rng(0)
ROWS = 100


def birds():
    data = dataset(
        id=np.arange(ROWS),
        count=np.arange(ROWS),
        mass=RNG.normal(size=ROWS),
        café=np.tile(["a", "b"], ROWS // 2),
        same=np.ones(ROWS),
        empty=np.full(ROWS, np.nan),
        day=np.datetime64("2024-01-01") + np.arange(ROWS),
        species=np.tile(["Adelie", "Gentoo"], ROWS // 2),
    )
    data.columns.append(Column("notes", "text", np.array([f"seen at nest {i}" for i in range(ROWS)], object)))
    return data


def images(labelled=True, shape=(8, 8)):
    return dataset(RNG.random((40, *shape)), np.arange(40) % 2 if labelled else None)


def refusal(data, test=None, **fields):
    with pytest.raises(Invalid) as caught:
        plan(data, test, **fields)
    return caught.value


def test_useless_columns_are_left_out_each_with_its_reason():
    _, planned = plan(birds(), target="species")
    assert planned.features == ["count", "mass", "café", "day", "notes"]
    assert planned.optional_texts == ["notes"]
    reasons = {"id": "identifies", "same": "one value", "empty": "empty"}
    assert [warning.column for warning in planned.warnings] == list(reasons)
    assert all(reasons[warning.column] in warning.message for warning in planned.warnings)


def test_features_are_taken_as_listed_and_ignored_columns_go_quietly():
    _, listed = plan(birds(), target=" species", features=["cafe\u0301", "id", "café"])
    assert (listed.target, listed.features, listed.warnings) == ("species", ["café", "id"], [])
    _, rest = plan(birds(), target="species", ignore=["id", "same", "empty", "notes", "day"])
    assert (rest.features, rest.warnings) == (["count", "mass", "café"], [])


@pytest.mark.parametrize("fields", [{}, {"algorithm": "pca"}, {"target": "x2"}])
def test_the_formats_label_is_no_feature(fields):
    _, planned = plan(dataset(RNG.normal(size=(40, 3)), np.arange(40) % 2), **fields)
    assert "y" not in planned.features


@pytest.mark.parametrize(
    ("y", "fields", "task"),
    [
        (np.arange(ROWS) % 3, {}, "classification"),
        (np.arange(ROWS) % 2 == 0, {}, "classification"),
        (np.arange(ROWS) % 30, {}, "regression"),
        (np.arange(ROWS) % 3 / 2, {}, "regression"),
        (np.arange(ROWS) % 3, {"task": "regression"}, "regression"),
        (np.arange(ROWS) % 3, {"algorithm": "lms"}, "regression"),
        (np.arange(ROWS) % 30, {"algorithm": "logistic"}, "classification"),
    ],
)
def test_the_task_follows_the_request_then_the_algorithm_then_the_target(y, fields, task):
    _, planned = plan(dataset(RNG.normal(size=(ROWS, 2)), y), **fields)
    assert (planned.task, planned.metric) == (task, "rmse" if task == "regression" else "log_loss")


@pytest.mark.parametrize(("rows", "algorithm", "share"), [(30, "auto", 0.2), (29, "auto", 0), (30, "pca", 0)])
def test_the_default_test_size(rows, algorithm, share):
    _, planned = plan(dataset(RNG.normal(size=(rows, 2)), RNG.normal(size=rows)), algorithm=algorithm)
    assert planned.test_size == share


def test_free_text_that_would_not_fit_is_left_out_and_the_job_runs():
    _, planned = plan(birds(), target="species", algorithm="logistic", preprocess={"polynomial": 2})
    assert (planned.optional_texts, planned.warnings[-1].column) == ([], "notes")
    assert "notes" not in planned.features


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"target": "speceis"}, "Did you mean 'species'?"),
        ({"target": "SPECIES"}, "Did you mean 'species'?"),
        ({"target": "zzz"}, "The columns are 'id', "),
        ({"target": None}, "`target` is missing"),
        ({"features": ["mas"]}, "Did you mean 'mass'?"),
        ({"ignore": ["dya"]}, "Did you mean 'day'?"),
        ({"algorithm": "logistc"}, "Did you mean 'logistic'?"),
        ({"algorithm": "svm", "params": {"kernal": "rbf"}}, "'kernal'. Did you mean 'kernel'?"),
        ({"algorithm": "svm", "params": {"c": 1}}, "Did you mean 'C'?"),
        ({"algorithm": "svm", "params": {"C": 0}}, "`params.C`"),
        ({"algorithm": "svm", "params": {"kernel": "gauss"}}, "'rbf'"),
        ({"algorithm": "pca", "params": {"components": 1.5}}, "a count, or a fraction"),
        ({"algorithm": "pca", "params": {"components": 1.0}}, "all of the variance"),
        ({"algorithm": "pca", "params": {"components": True}}, "a count, or a fraction"),
        ({"algorithm": "logistic", "params": {"class_weight": "even"}}, "`balanced`, or an object"),
        ({"params": {"C": 1}}, "name an `algorithm`"),
        ({"preprocess": {"polynomal": 2}}, "Did you mean 'polynomial'?"),
        ({"features": ["mass"], "ignore": ["id"]}, "not both"),
        ({"features": ["species"]}, "holds the target"),
        ({"ignore": ["count", "mass", "café", "day", "notes"]}, "No column is left"),
        ({"target": "same"}, "only one class"),
        ({"target": "empty"}, "no values"),
        ({"target": "day"}, "holds dates"),
        ({"target": "mass", "algorithm": "logistic"}, "use regression"),
        ({"algorithm": "lms"}, "regression needs numbers"),
        ({"algorithm": "logistic", "task": "regression"}, "does classification"),
        ({"target": "mass", "algorithm": "svm", "params": {"class_weight": "balanced"}}, "class_weight"),
        ({"metric": "rmse"}, "does not measure classification"),
        ({"test_size": 0.99}, "under 2"),
        ({"test_size": 0.001}, "is no row"),
        ({"algorithm": "lenet"}, "give `image_shape`"),
        ({"image_shape": [3, 3]}, "needs 9 columns"),
        ({"image_shape": [1, 2], "features": ["mass", "café"]}, "unlike 'café'"),
        ({"algorithm": "pca", "params": {"components": 6}}, "at most 5"),
        ({"preprocess": {"pca": 3}, "features": ["mass", "count"]}, "at most 2"),
        ({"algorithm": "gan", "preprocess": {"pca": 2}}, "takes neither"),
        (
            {
                "algorithm": "least_squares",
                "target": "mass",
                "params": {"intercept": False},
                "preprocess": {"pca": 2},
            },
            "needs `params.intercept`",
        ),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(fields, words):
    assert words in refusal(birds(), **{"target": "species"} | fields).detail


def test_a_test_dataset_must_match():
    assert (
        "lacks the columns 'day'"
        in refusal(
            birds(), dataset(mass=[1], species=["a"]), target="species", features=["mass", "day"]
        ).detail
    )
    assert "of kind 'images'" in refusal(birds(), images(), target="species").detail
    assert "not both" in refusal(birds(), birds(), target="species", test_size=0.1).detail
    assert "lacks the columns 'y'" in refusal(images(), images(labelled=False)).detail


def test_images_need_labels_and_have_no_columns_to_choose():
    assert "no labels" in refusal(images(labelled=False), algorithm="svm").detail
    assert "holds images" in refusal(images(), ignore=["y"]).detail


def test_large_images_are_shrunk_in_proportion():
    assert plan(images(shape=(100, 256)))[1].image_shape == (50, 128, 1)


def test_a_degree_nine_polynomial_of_a_hundred_columns_is_refused_with_the_estimate():
    data = dataset(RNG.normal(size=(ROWS, 100)), RNG.normal(size=ROWS))
    error = refusal(data, algorithm="least_squares", preprocess={"polynomial": 9})
    assert error.code == "too_much_memory"
    assert "`preprocess.polynomial` 9" in error.detail
    assert "80 rows of 4,263,421,511,270 features would need about 12,705,986 GiB" in error.detail
    assert refusal(data, preprocess={"polynomial": 3}).code == "too_many_features"
    assert plan(data, preprocess={"pca": 3, "polynomial": 9})[1].task == "regression"


def test_whatever_would_exhaust_the_memory_is_refused():
    many_classes = dataset(RNG.normal(size=(5000, 2)), np.arange(5000) % 1000)
    assert (
        refusal(many_classes, algorithm="svm", task="classification", memory=100 * MIB).code
        == "too_much_memory"
    )
    assert (
        refusal(images(), image_shape=[1024, 1024, 3], algorithm="pca", memory=900 * MIB).code
        == "too_much_memory"
    )
