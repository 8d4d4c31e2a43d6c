import numpy as np
import pytest

from support.fits import dataset, train


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x(rng):
    return rng.normal(size=(300, 3))


@pytest.fixture
def y(rng, x):
    return x @ [1, 2, 3] + rng.normal(size=len(x))


def test_sound_data_gets_no_warning(x, y):
    kind = np.tile(["a", "b", "c"], 100)
    assert train(dataset(x, y, kind=kind)).codes == train(dataset(x, y > 0, kind=kind)).codes == []


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        (lambda y: y, lambda y: 3 * y + 1),
        (lambda y: y, lambda y: np.exp(-y)),
        (lambda y: y, lambda y: np.where(np.arange(len(y)) % 3, y, np.nan)),
        (lambda y: y > 0, lambda y: y),
        (lambda y: y > 0, lambda y: np.where(y > 0, "alive", "dead")),
        (lambda y: y > 0, lambda y: np.where(y > 0, np.nan, np.round(y))),
        (lambda y: y > 0, lambda y: np.where(y > 0, np.nan, y)),
    ],
    ids=["rescaled", "monotonic", "with gaps", "thresholded", "renamed", "coded", "blank for one class"],
)
def test_a_column_that_gives_the_target_away_is_named(x, y, target, leak):
    values = target(y)
    algorithm = "logistic" if values.dtype == bool else "least_squares"
    model = train(dataset(x, values, oops=leak(y)), algorithm=algorithm)
    assert [warning.column for warning in model.warnings if warning.code == "target_leak"] == ["oops"]


def test_columns_that_add_up_to_the_target_are_named(rng, x):
    casual, registered, refunds = rng.poisson([[50], [300], [20]], (3, len(x)))
    model = train(
        dataset(x, casual + registered - refunds, casual=casual, registered=registered, refunds=refunds),
        algorithm="least_squares",
    )
    assert "of 'casual', 'registered', 'refunds'." in model.warning("target_leak").message


def test_rows_repeated_across_the_split_are_counted(x, y):
    model = train(dataset(x[:200], y[:200]), dataset(x[190:], y[190:]), algorithm="least_squares")
    assert model.warning("repeated_rows").message.startswith("10 of the 110 test rows")


def test_repeated_images_are_found(rng):
    images = np.pad(rng.integers(255, size=(60, 3, 3)), [(0, 0), (3, 3), (3, 3)])
    y = images.sum(axis=(1, 2)) > 1150
    assert "repeated_rows" not in train(dataset(images, y), algorithm="logistic").codes
    assert (
        "repeated_rows"
        in train(dataset(np.tile(images, (2, 1, 1)), np.tile(y, 2)), algorithm="logistic").codes
    )


def test_rows_that_repeat_because_few_are_possible_are_no_duplicates(x, y):
    assert "repeated_rows" not in train(dataset(x > 0, y), algorithm="least_squares").codes


@pytest.mark.parametrize("algorithm", ["auto", "logistic", "svm"])
def test_rare_classes_are_named_and_kept(x, y, algorithm):
    labels = np.where(y > 0, "up", "down").astype(object)
    labels[:3] = "once", "twice", "twice"
    model = train(dataset(x, labels), algorithm=algorithm)
    assert model.classes == ["down", "once", "twice", "up"]
    assert "'once', 'twice'." in model.warning("rare_class").message


@pytest.mark.parametrize("algorithm", ["logistic", "least_squares"])
def test_a_model_of_noise_is_nearly_always_called_no_better_than_the_baseline(rng, algorithm):
    def warned():
        noise = rng.normal(size=(200, 4))
        data = dataset(noise[:, 1:], noise[:, 0] > 0 if algorithm == "logistic" else noise[:, 0])
        return "no_better_than_baseline" in train(data, algorithm=algorithm).codes

    assert sum(warned() for _ in range(20)) >= 17
