import itertools
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from modelkiln.models.common.errors import Invalid
from modelkiln.training.algorithms.neural import torch_utils
from modelkiln.training.algorithms.neural.torch_utils import augmented
from modelkiln.training.core.monitor import Monitor
from support.fits import dataset, train

DIGITS = load_digits()


def lenet(x, y, *, params=None, **fields):
    return train(dataset(x, y), algorithm="lenet", params=params or {}, **fields)


def bright_or_dark(*shape, rows=60):
    y = np.arange(rows) % 2
    return np.random.default_rng(0).uniform(0, 100, (rows, *shape)) + 155 * y.reshape(
        -1, *[1] * len(shape)
    ), y


def graph_of(model):
    return onnx.load_from_string(model.artifacts.onnx).graph


@pytest.fixture(scope="module")
def digits():
    return lenet(DIGITS.images, DIGITS.target, params={"epochs": 5})


def test_five_epochs_of_the_default_recipe_read_digits(digits):
    assert digits.metrics.test["accuracy"] >= 0.97
    assert digits.codes == []


def test_the_loss_is_kept_by_epoch(digits):
    assert [point["epoch"] for point in digits.history] == [1, 2, 3, 4, 5]
    assert digits.history[-1]["loss"] < digits.history[0]["loss"] / 10


def test_the_file_is_whole_takes_any_batch_and_names_no_path(digits):
    assert not any(weight.external_data for weight in graph_of(digits).initializer)
    assert sys.prefix.encode() not in digits.artifacts.onnx
    assert b".py" not in b"".join(node.SerializeToString() for node in graph_of(digits).node)
    together = digits.run(dataset(DIGITS.images[:70]))["probabilities"]
    alone = digits.run(dataset(DIGITS.images[69:70]))["probabilities"]
    np.testing.assert_allclose(alone[0], together[69], atol=1e-5)


def test_the_pickle_rebuilds_the_network_from_stock_torch(digits):
    saved = digits.pipeline
    network = nn.Sequential(*(eval(layer, dict(vars(nn))) for layer in saved["layers"])).eval()
    network.load_state_dict(saved["state_dict"])
    pixels = torch.tensor(saved["preprocess"].transform(DIGITS.data[:50]), dtype=torch.float32)
    found = network(pixels.reshape(50, 1, 8, 8)).softmax(dim=1).detach()
    np.testing.assert_allclose(found, digits.run(dataset(DIGITS.images[:50]))["probabilities"], atol=1e-4)
    assert digits.details["n_parameters"] == sum(weight.numel() for weight in network.parameters())


def test_the_served_graph_has_nothing_to_spare():
    operators = [node.op_type for node in graph_of(lenet(*bright_or_dark(28, 28), params={"epochs": 1})).node]
    first = operators.index("Conv")
    assert set(operators[:first]) <= {"Reshape", "Div"}
    network = ["Conv", "Relu", "MaxPool"] * 2 + ["Flatten", "Gemm", "Relu", "Gemm"]
    assert operators[first : first + len(network)] == network


@pytest.mark.parametrize("side", [28, 32])
def test_classic_has_the_weights_of_lenet_5(side):
    images, _ = bright_or_dark(side, side)
    model = lenet(images, np.arange(60) % 10, params={"variant": "classic", "epochs": 1})
    assert model.details["n_parameters"] == 156 + 2416 + 48_120 + 10_164 + 850
    assert {"Tanh", "AveragePool"} <= {node.op_type for node in graph_of(model).node}


@pytest.mark.parametrize("variant", ["modern", "classic"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (13, 21), (32, 32, 3), (20, 50, 3), (128, 97)])
def test_images_of_any_size(shape, variant):
    model = lenet(*bright_or_dark(*shape), params={"variant": variant, "epochs": 5})
    assert model.metrics.test["accuracy"] == 1
    assert model.details["n_parameters"] < 300_000


@pytest.mark.parametrize("side", [20, 21, 50])
def test_the_last_pixel_is_seen(side):
    images, y = np.zeros((60, side, side)), np.arange(60) % 2
    images[:, -1, -1] = y
    assert lenet(images, y, params={"epochs": 5}).metrics.test["accuracy"] == 1


def test_counting_objects_far_from_zero():
    rng = np.random.default_rng(0)
    cells = rng.random((800, 5, 5)) < rng.uniform(0, 0.5, (800, 1, 1))
    images = 255 * np.kron(cells, np.pad(np.ones((2, 2)), 1))
    model = lenet(images, 1e9 + cells.sum(axis=(1, 2)), task="regression", params={"epochs": 8})
    assert model.metrics.test["r2"] >= 0.95


def test_faint_differences_on_a_bright_ground_survive_float32():
    images, y = bright_or_dark(20, 20)
    model = lenet(1e6 + images // 64, y, preprocess={"scale": "none"}, params={"epochs": 5})
    assert model.metrics.test["accuracy"] == 1


def test_class_weights_move_the_odds():
    images, y = np.ones((200, 4, 4)), np.arange(200) < 40

    def share(weights):
        params = {"class_weight": weights, "variant": "classic", "epochs": 10}
        return lenet(images, y.astype(int), params=params).run(dataset(images[:1]))["probabilities"][0, 1]

    assert [share(None), share("balanced"), share({"1": 16})] == pytest.approx([0.2, 0.5, 0.8], abs=0.05)


def test_class_weights_are_refused_for_a_regression():
    with pytest.raises(Invalid, match="class_weight"):
        lenet(*bright_or_dark(4, 4), task="regression", params={"class_weight": "balanced"})


def test_a_seed_repeats_a_fit_and_leaves_the_callers_randomness_alone():
    images, y = bright_or_dark(8, 8)
    params = {"epochs": 2, "augment": True, "mirror": True, "dropout": 0.2}
    state = torch.get_rng_state()
    first, again, other = (
        lenet(images, y, params=params, seed=seed, test_size=0).run(dataset(images))["scores"]
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_augmenting_shifts_by_two_pixels_at_most_and_mirrors_half():
    torch.manual_seed(0)
    images = torch.zeros(500, 3, 28, 28)
    images[:, 1, 10, 5] = 1

    def places(**how):
        return {tuple(place) for place in augmented(images, **how).nonzero()[:, 1:].tolist()}

    assert places(shift=True, mirror=False) == set(itertools.product([1], range(8, 13), range(3, 8)))
    assert places(shift=False, mirror=True) == {(1, 10, 5), (1, 10, 22)}


@pytest.mark.parametrize("rate", [1e3, 1e12])
def test_a_fit_that_diverges_fails_and_says_so(rate):
    with pytest.raises(Invalid, match="learning_rate") as error:
        lenet(DIGITS.images[:200], DIGITS.target[:200], params={"learning_rate": rate, "epochs": 3})
    assert error.value.code == "diverged"


def test_a_time_limit_publishes_what_there_is():
    model = lenet(*bright_or_dark(8, 8), params={"epochs": 1_000_000}, time_limit=1e-9)
    assert "time_limit" in model.codes
    assert model.history
    assert model.parity.passed


@pytest.mark.parametrize(("steps", "taken", "warnings"), [(70, 70, 0), (10_000, 99, 1)])
def test_the_schedule_reaches_its_end_by_the_deadline(monkeypatch, steps, taken, warnings):
    monkeypatch.setattr(torch_utils, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monitor = Monitor(deadline=99.5)
    done = list(torch_utils.paced(steps, monitor))
    assert len(done) == pytest.approx(taken, abs=1)
    assert done == sorted(done)
    assert 0.98 < done[-1] < 1
    assert len(monitor.warnings) == warnings


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(Invalid, match="CUDA"):
        lenet(*bright_or_dark(4, 4), device="cuda")


def test_self_training_adopts_unlabelled_images():
    images, y = bright_or_dark(8, 8)
    params = {"self_training": True, "epochs": 10}
    model = lenet(images, np.where(np.arange(60) < 10, y, np.nan), params=params, test_size=0)
    assert model.details["self_training"]["adopted"] >= 40
    assert np.array_equal(model.predict(images), y)
