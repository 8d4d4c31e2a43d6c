"""Runs a model on a GPU, and uses the CPU to find the cause of whatever fails there."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from modelkiln.models.artifact.runtime import CPU, CUDA, open_session
from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.types import Array, Batch

log = logging.getLogger("modelkiln")


class GpuSession:
    """Stands in for an `InferenceSession`.

    ONNX Runtime raises the same classes for a full GPU as for a bad input. So what fails on the GPU is tried
    on the CPU: if it fails there too, the input or the file is at fault. Otherwise the GPU is, and the model
    moves to the CPU for good, or, if it may not `fall_back`, the caller gets `Unavailable`.
    """

    def __init__(self, model: bytes, threads: int, *, fall_back: bool, imported: bool) -> None:
        self._model, self._threads, self._fall_back = model, threads, fall_back
        self._gpu: Any = None
        self._checks: list[str] = []
        if imported:
            from modelkiln.models.artifact.index_checks import with_index_checks  # onnx is large

            checked = with_index_checks(model)
            if not checked:
                return
            model, self._checks = checked
        try:
            gpu = open_session(model, CUDA, threads)
            if CUDA not in gpu.get_providers():  # it leaves out a provider that does not start
                raise RuntimeError("The CUDA provider did not start.")
            self._gpu = gpu
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            self._cpu  # noqa: B018  Raises if the file is at fault.
            self._handle_gpu_failure("load", error)

    @cached_property
    def _cpu(self) -> Any:
        return open_session(self._model, CPU, self._threads)

    @property
    def on_gpu(self) -> bool:
        return self._gpu is not None

    def get_inputs(self) -> Any:
        return (self._gpu or self._cpu).get_inputs()

    def get_modelmeta(self) -> Any:
        return (self._gpu or self._cpu).get_modelmeta()

    def get_outputs(self) -> Any:
        return [node for node in (self._gpu or self._cpu).get_outputs() if node.name not in self._checks]

    def run(self, outputs: list[str], feeds: Batch, options: Any = None) -> Sequence[Array]:
        failure = None
        if gpu := self._gpu:
            try:
                found: list[Array] = gpu.run(outputs + self._checks, feeds, options)
            except Exception as error:
                failure = error
            else:
                if all(in_range.all() for in_range in found[len(outputs) :]):
                    return found[: len(outputs)]
        answers: list[Array] = self._cpu.run(outputs, feeds, options)
        if failure:
            self._handle_gpu_failure("run", failure)
        return answers

    def _handle_gpu_failure(self, step: str, error: Exception) -> None:
        outcome = "It now runs on the CPU." if self._fall_back else "The request is refused."
        log.warning("The GPU could not %s a model. %s", step, outcome, extra={"cause": str(error)[-500:]})
        if not self._fall_back:
            raise Unavailable(
                f"The GPU could not {step} this model, and may be full; the server's log has the cause. "
                "Try again, or set MODELKILN_PROVIDER=auto to fall back to the CPU.",
                code="gpu_failed",
            ) from None
        self._gpu = None
