"""What is decided about the GPU. A session on the CPU stands in for one on CUDA, with its known faults."""

from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from modelkiln.models.artifact import runtime
from modelkiln.models.artifact.index_checks import with_index_checks
from modelkiln.models.artifact.runtime import CPU, CUDA, cuda_works
from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.models.common.settings import MIB, Settings
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.scorer_kinds import load_scorer, provider_of
from modelkiln.models.jobs.job import Promotion
from modelkiln.models.store.records.registry import Files, Version
from modelkiln.service.inference.batching import INLINE_SECONDS
from support.encoders import PICTURES, photographs, tiny_store
from support.fits import dataset, train
from support.graphs import examined, graph

TABLE = np.arange(1, 11, dtype=np.float32).reshape(5, 2)
LOOK_UP = "(int64[n] i) => (float[n, 2] y) { y = Gather(table, i) }"


@pytest.fixture
def gpu(monkeypatch):
    """Set `fails` to `load`, `start` or `run`. `opened` lists the options of each session on it."""
    state, real = SimpleNamespace(fails=None, opened=[]), onnxruntime.InferenceSession

    class OnCuda(real):
        def get_providers(self):
            return [CPU] if state.fails == "start" else [CUDA, CPU]

        def run(self, *arguments):
            if state.fails == "run":
                raise RuntimeError("CUDA failure 2: out of memory")
            return super().run(*arguments)

    def session(model, options, providers, **keywords):
        if providers == [CPU]:
            return real(model, options, providers=providers, **keywords)
        if state.fails == "load":
            raise RuntimeError("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED")
        state.opened.append(providers[0][1])
        model = onnx.load_from_string(model)
        for node in list(model.graph.node):
            if node.op_type == "Gather" and node.input[0] == "table":  # it takes any index, as CUDA's does
                model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(len(TABLE)), "rows"))
                model.graph.node.append(onnx.helper.make_node("Mod", [node.input[1], "rows"], ["wrapped"]))
                node.input[1] = "wrapped"
        return OnCuda(model.SerializeToString(), options, providers=[CPU], **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    cuda_works.cache_clear()
    yield state
    cuda_works.cache_clear()


def version_of(manifest, size):
    return Version("m", 1, manifest, Files("", size), Promotion(promoted=True, reason=""), datetime.now(UTC))


@pytest.fixture
def load(tmp_path, gpu):
    """Loads a look-up table as if its file were large, after the server has seen the GPU work."""
    manifest, path = examined(graph(LOOK_UP, table=TABLE), tmp_path)
    assert cuda_works()
    gpu.opened.clear()
    version = version_of(manifest, 2 * MIB)
    return lambda provider, **how: load_scorer(version, path.read_bytes(), Settings(provider=provider), **how)


def look_up(scorer, *indexes):
    request = DecodedRequest({"i": np.array(indexes)})
    return scorer.run([request], scorer.output_set("predict", request))[0]["prediction"].tolist()


@pytest.mark.parametrize("fails", ["load", "start", "run"])
def test_a_gpu_that_cannot_convolve_counts_as_none(gpu, fails):
    gpu.fails = fails
    assert runtime.choose_provider("auto", 2 * MIB) == CPU
    with pytest.raises(Unavailable, match="finds no CUDA device"):
        runtime.choose_provider("cuda")


@pytest.mark.parametrize("fails", ["load", "start", "run"])
def test_a_model_that_the_gpu_cannot_load_falls_back_only_under_auto(gpu, load, fails):
    gpu.fails = fails
    scorer = load("auto")
    assert look_up(scorer, 1) == [[3, 4]]
    assert provider_of(scorer.version, Settings(), [scorer]) == CPU
    with pytest.raises(Unavailable) as refusal:
        load("cuda")
    assert refusal.value.code == "gpu_failed"


def test_a_gpu_that_fills_up_later_falls_back_only_under_auto(gpu, load):
    free, bound = load("auto"), load("cuda")
    assert provider_of(free.version, Settings(), [free]) == CUDA
    gpu.fails = "run"
    assert look_up(free, 1) == [[3, 4]]
    assert not free.on_gpu
    with pytest.raises(Unavailable, match="GPU"):
        look_up(bound, 1)
    gpu.fails = None
    assert look_up(bound, 1) == [[3, 4]]
    assert bound.on_gpu


@pytest.mark.parametrize("provider", ["auto", "cuda"])
def test_an_index_out_of_range_is_refused_as_on_the_cpu(load, provider):
    scorer = load(provider)
    for index in 5, -6, 2**62:
        with pytest.raises(Invalid, match="out of data bounds"):
            look_up(scorer, 0, index)
    assert look_up(scorer, 4, -5) == [[9, 10], [1, 2]]
    assert scorer.on_gpu


def test_a_bad_input_is_not_held_against_the_gpu(load):
    scorer = load("auto")
    with pytest.raises(Invalid):
        look_up(scorer, 0.5)
    assert scorer.on_gpu


def test_indexes_that_cannot_be_checked_keep_a_graph_off_the_gpu():
    def checks(inputs, body):
        model = graph(f"({inputs}) => (float[n, 2] y) {{ {body} }}", table=TABLE, fixed=[[0, 1]])
        return (checked := with_index_checks(model.SerializeToString())) and len(checked[1])

    assert checks("float[n, 2] x", "y = GatherElements(x, fixed)") == 0
    assert checks("float[n] x", "y = Gather(table, i) i = Cast<to = 7>(x)") == 1
    assert checks("int64[n, 2] i", "y = GatherElements(table, i)") is None
    branch = "g () => (float[n, 2] z) { z = Gather(table, i) }"
    assert checks("int64[n] i, bool c", f"y = If(c) <then_branch = {branch}, else_branch = {branch}>") is None


def test_only_the_serving_process_opens_a_session_on_the_gpu(gpu, load):
    assert look_up(load("cuda", all_cores=True), 1) == [[3, 4]]
    assert not gpu.opened
    scorer = load("cuda")
    scorer.warm_up()
    assert scorer.output_set("predict", DecodedRequest({})).cost.rows_within(INLINE_SECONDS) == 0
    assert gpu.opened == [{"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}]


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(("algorithm", "provider"), [("lenet", CUDA), ("naive_bayes", CPU)])
def test_auto_puts_a_small_model_on_the_gpu_only_if_it_convolves(algorithm, provider):
    images = np.random.default_rng(0).random((8, 28, 28))
    params = {"epochs": 1} if algorithm == "lenet" else {}
    made = train(
        dataset(images, np.arange(8) % 2), algorithm=algorithm, params=params, device="cpu"
    ).artifacts
    assert len(made.onnx) < MIB
    scorer = load_scorer(version_of(made.manifest, len(made.onnx)), made.onnx, Settings())
    assert provider_of(scorer.version, Settings(), []) == provider
    assert scorer.on_gpu == (provider == CUDA)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(("algorithm", "provider"), [("least_squares", CUDA), ("random_forest", CPU)])
def test_auto_puts_a_large_model_on_the_gpu_unless_it_has_trees(algorithm, provider):
    x = np.random.default_rng(0).random((8, 2))
    params = {"trees": 2} if algorithm == "random_forest" else {}
    made = train(dataset(x, x[:, 0]), algorithm=algorithm, params=params).artifacts
    assert provider_of(version_of(made.manifest, 2 * MIB), Settings(), []) == provider


@pytest.mark.usefixtures("gpu")
def test_auto_puts_an_encoder_on_the_gpu_though_trees_follow_it():
    fields = {"algorithm": "random_forest", "params": {"trees": 2}, "preprocess": {"encoder": PICTURES}}
    made = train(dataset(*photographs(12)), encoders=tiny_store(), **fields).artifacts
    assert made.manifest.has_trees
    assert provider_of(version_of(made.manifest, 2 * MIB), Settings(), []) == CUDA
