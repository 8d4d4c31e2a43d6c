"""Runs an ONNX file."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import distributions
from typing import Any

import numpy as np
import onnxruntime

from modelkiln.models.artifact.signature import STRINGS
from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.settings import MIB
from modelkiln.models.common.types import Batch, Device, count_rows, take_rows
from modelkiln.models.pretrained.tokens import PREFIX, TokenInputs

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
CHUNK_BYTES = 2 * MIB  # the tensors of a chunk stay in the processor's cache
MIN_CHUNK_ROWS = 32  # with fewer, reading the weights costs more than multiplying by them
MAX_CHUNK_BYTES = 32 * MIB
SMALL_MODEL_BYTES = MIB  # copying to a GPU and back costs more than using so few weights once
CUDA_OPTIONS = {
    "use_tf32": 0,  # TF32 keeps 10 bits of a float32, too few for the parity that was checked on the CPU
    # A convolution is planned again whenever the batch size changes, so take the quick planner. The default
    # is the slow one, and the value "DEFAULT" means cuDNN's slow fallback kernels.
    "cudnn_conv_algo_search": "HEURISTIC",
}
ELEMENTS: dict[str, Any] = {
    "tensor(double)": np.float64,
    "tensor(float)": np.float32,
    "tensor(int64)": np.int64,
    "tensor(string)": object,
}


def open_session(model: bytes | str, provider: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # its errors are raised too, and its own log would quote values
    # Both keep memory for every batch size that they have seen.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    providers = [(CUDA, CUDA_OPTIONS), CPU] if provider == CUDA else [CPU]
    return onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)


@cache
def cuda_works() -> bool:
    """Whether a convolution runs on a GPU. A build with CUDA lists the provider even without a driver, and
    opens a model even without the parts of cuDNN that it loads on first use."""
    if CUDA not in onnxruntime.get_available_providers():
        return False
    with contextlib.redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()  # pip puts CUDA's libraries where the system's loader does not look
    from onnx import parser  # onnx is large, and a server without a GPU can do without

    convolution = parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> '
        "probe (float[1, 1, 3, 3] x) => (float[1, 1, 1, 1] y) { y = Conv(x, x) }"
    )
    try:
        session = open_session(convolution.SerializeToString(), CUDA, 1)
        session.run(None, {"x": np.ones((1, 1, 3, 3), np.float32)})
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        cause = {"cause": str(error)[-500:]}
        logging.getLogger("modelkiln").warning("ONNX Runtime cannot use a GPU here.", extra=cause)
        return False
    return CUDA in session.get_providers()


def warn_of_replaced_gpu_build() -> None:
    """The two builds of ONNX Runtime share their files, and pip puts one over the other without a word."""
    if CUDA not in onnxruntime.get_available_providers() and any(distributions(name="onnxruntime-gpu")):
        logging.getLogger("modelkiln").warning(
            "onnxruntime has been installed over onnxruntime-gpu, so no model can run on a GPU. Uninstall "
            "both, and install onnxruntime-gpu[cuda,cudnn] again."
        )


def choose_provider(setting: Device, model_bytes: int = 0, *, convolves: bool = False) -> str:
    """The provider for a model. A convolution uses each weight at every pixel, so it gains from a GPU
    however small its file is."""
    if setting == "cuda" and not cuda_works():
        raise Unavailable(
            "The provider is set to cuda, but ONNX Runtime finds no CUDA device here that can run a "
            "convolution. On a machine with an NVIDIA driver, install onnxruntime-gpu[cuda,cudnn] in "
            "place of onnxruntime. Or set MODELKILN_PROVIDER=auto."
        )
    gains = setting == "auto" and (convolves or model_bytes > SMALL_MODEL_BYTES)
    return CUDA if setting == "cuda" or (gains and cuda_works()) else CPU


def chunk_rows(row_bytes: int, threads: int) -> int:
    """How many rows are run at once."""
    wanted = max(MIN_CHUNK_ROWS, threads * CHUNK_BYTES // row_bytes)
    return max(1, min(wanted, MAX_CHUNK_BYTES // row_bytes))


class Runtime:
    """Runs one of modelkiln's graphs: on the CPU, unless it is given another `session` of the model."""

    def __init__(self, model: bytes, *, row_bytes: int, threads: int = 1, session: Any = None) -> None:
        self._session = session or open_session(model, CPU, threads)
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]
        self.chunk_rows = chunk_rows(row_bytes, threads)
        self.token_inputs = TokenInputs.of(self._session)
        self._no_rows = self.blank(0)

    def metadata(self) -> dict[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)

    def blank(self, rows: int) -> Batch:
        """Zeros and empty strings for every input that a caller gives."""
        nodes = (node for node in self._session.get_inputs() if not node.name.startswith(PREFIX))
        types = {node.name: (ELEMENTS[node.type], node.shape[1:]) for node in nodes}
        return {
            name: np.full((rows, *shape), "" if dtype is object else 0, dtype)
            for name, (dtype, shape) in types.items()
        }

    def chunks(self, batch: Batch) -> Iterator[Batch]:
        for start in range(0, count_rows(batch), self.chunk_rows):
            yield take_rows(batch, slice(start, start + self.chunk_rows))

    def run(self, batch: Batch, outputs: list[str] | None = None) -> Batch:
        """Run any number of rows, in bounded memory. The inputs of another operation get no rows."""
        if count_rows(batch) > self.chunk_rows:
            return join_batches([self.run(chunk, outputs) for chunk in self.chunks(batch)])
        outputs = outputs or self.outputs
        return dict(zip(outputs, self._session.run(outputs, self._feeds(batch)), strict=True))

    def _feeds(self, batch: Batch) -> Batch:
        feeds = self._no_rows | batch
        return feeds | self.token_inputs.made_from(feeds[STRINGS]) if self.token_inputs else feeds


def join_batches(batches: Sequence[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
