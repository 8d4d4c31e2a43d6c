"""These need a GPU, and builds of PyTorch and ONNX Runtime for it. `pytest -m gpu` runs them alone."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from modelkiln.models.artifact.runtime import CPU, CUDA, cuda_works
from modelkiln.training.algorithms.neural.backend import cuda_trains
from support.graphs import graph, publish
from support.service import LINE, Service, npz, refused

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not (cuda_trains() and cuda_works()), reason="there is no GPU"),
]
DIGITS = load_digits()
FILE = npz(x=DIGITS.images, y=DIGITS.target)


@pytest.fixture(scope="module")
def on_cuda(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("cuda"), provider="cuda") as service:
        yield service


@pytest.mark.parametrize("algorithm", ["lenet", "mlp", "svm", "logistic"])
def test_cuda_answers_as_the_cpu_does(on_cuda, api, algorithm):
    job = on_cuda.train(FILE, algorithm=algorithm, device="cuda")
    assert job["metrics"]["test"]["accuracy"] > 0.9
    version = on_cuda.version(job)
    assert version["provider"] == CUDA
    assert algorithm not in ("lenet", "mlp") or version["lineage"]["device"] == "cuda"
    file = on_cuda.artifact(job)
    api.http.post(f"/models/gpu-{algorithm}/versions", files={"file": file}).raise_for_status()
    inputs = DIGITS.images[:200].tolist()
    found = on_cuda.call("/predict", job, inputs=inputs)["probabilities"]
    expected = api.call("/predict", f"gpu-{algorithm}", inputs=inputs)["probabilities"]
    np.testing.assert_allclose(found, expected, atol=1e-4)  # TF32 would be ten times further off


def test_a_gan_trains_and_samples_on_cuda(on_cuda):
    job = on_cuda.train(FILE, algorithm="gan", device="cuda", params={"steps": 50})
    assert on_cuda.version(job)["lineage"]["device"] == "cuda"
    assert len(on_cuda.call("/sample", job, n=3)["samples"]) == 3


def test_auto_keeps_a_small_model_on_the_cpu(api):
    assert api.version(api.train(**LINE))["provider"] == CPU


def test_auto_puts_the_default_lenet_on_the_gpu(api):
    job = api.train(FILE, algorithm="lenet")
    for rows in 1, 7, 30:
        assert len(api.call("/predict", job, inputs=DIGITS.images[:rows].tolist())["predictions"]) == rows
    assert api.version(job)["provider"] == CUDA


def test_an_index_out_of_range_is_refused_on_cuda(on_cuda):
    look_up = graph("(int64[n] i) => (float[n, 2] y) { y = Gather(table, i) }", table=np.ones((5, 2), "f"))
    model = publish(on_cuda, "look-up", look_up)
    assert on_cuda.call("/predict", model, inputs=[[4]])["predictions"] == [[1, 1]]
    refused(on_cuda.http.post("/predict", json={"model": model, "inputs": [[5]]}), 422, "out of data bounds")


def test_a_full_gpu_leaves_auto_on_the_cpu(tmp_path):
    """It takes nearly all of the GPU's memory for a minute, so run it where nothing else needs any."""
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 2**26, dtype=torch.uint8, device="cuda")
    try:
        with Service(tmp_path) as service:
            job = service.train(FILE, algorithm="lenet")
            assert len(service.call("/predict", job, inputs=DIGITS.images[:3].tolist())["predictions"]) == 3
            version = service.version(job)
            assert (version["lineage"]["device"], version["provider"]) == ("cpu", CPU)
    finally:
        del ballast
        torch.cuda.empty_cache()
