"""What is decided about training on a GPU, with the errors that PyTorch raises there."""

import numpy as np
import pytest
import torch

from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.training.algorithms.neural import backend
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.fitting.devices import on_device
from support.fits import dataset, train

FAILURES = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. Process 4242 has 9 GiB in use."),
    torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device"),
    RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
    RuntimeError("GET was unable to find an engine to execute this computation"),
]


@pytest.fixture
def gpu(monkeypatch):
    """The probe's convolution runs on the CPU."""
    convolve = backend._convolve
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(backend, "_convolve", lambda _: convolve("cpu"))


def trained_on(device, failure=None, networks=True):
    def fit(chosen):
        if failure and chosen == "cuda":
            raise failure
        return chosen

    monitor = Monitor()
    return on_device(device, monitor, fit, networks=networks), [warning.code for warning in monitor.warnings]


@pytest.mark.usefixtures("gpu")
def test_a_working_gpu_is_taken_for_networks():
    assert trained_on("auto") == trained_on("cuda") == ("cuda", [])
    assert trained_on("cpu") == trained_on("auto", networks=False) == ("cpu", [])


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("failure", FAILURES)
def test_a_gpu_that_is_listed_but_cannot_convolve_counts_as_none(monkeypatch, failure):
    def fail(_):
        raise failure

    monkeypatch.setattr(backend, "_convolve", fail)
    assert trained_on("auto") == ("cpu", [])
    with pytest.raises(Invalid, match="no CUDA device"):
        trained_on("cuda")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("failure", FAILURES)
def test_a_fit_that_the_gpu_fails_moves_to_the_cpu_only_under_auto(failure):
    assert trained_on("auto", failure) == ("cpu", ["gpu_failed"])
    with pytest.raises(Unavailable, match="The GPU failed") as refusal:
        trained_on("cuda", failure)
    assert "4242" not in refusal.value.detail


@pytest.mark.parametrize("algorithm", ["random_forest", "forecast"])
def test_an_algorithm_of_the_cpu_fails_under_cuda_without_a_gpu(monkeypatch, algorithm):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    data = dataset(t=np.arange(50), day=np.arange(50) % 7, v=np.sin(np.arange(50)))
    with pytest.raises(Invalid, match="no CUDA device"):
        train(data, algorithm=algorithm, target="v", order_by="t", device="cuda")


@pytest.mark.usefixtures("gpu")
def test_another_error_is_not_blamed_on_the_gpu():
    with pytest.raises(RuntimeError, match="shapes"):
        trained_on("auto", RuntimeError("mat1 and mat2 shapes cannot be multiplied"))
