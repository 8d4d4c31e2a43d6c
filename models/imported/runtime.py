"""Runs an imported graph on any number of rows."""

import re
from typing import Any

import numpy as np
import onnxruntime

from modelkiln.models.artifact.imported_interface import ImportedGraph
from modelkiln.models.artifact.runtime import CPU, chunk_rows, join_batches, open_session
from modelkiln.models.common.errors import Invalid, Unavailable, quote
from modelkiln.models.common.types import Array, Batch, count_rows, take_rows

TRIAL_ROWS = 3
_SOURCE_PLACE = re.compile(r"\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ")
_QUIET = onnxruntime.RunOptions()
_QUIET.log_severity_level = 4  # a caller's bad row is told to the caller, not to the log


def runtime_message(error: Exception) -> str:
    """ONNX Runtime's reason, without the C++ around it."""
    reason = str(error).rpartition("Status Message: ")[2].rpartition(" : ")[2]
    return " ".join(_SOURCE_PLACE.sub("", reason[:2000]).split())[:300].rstrip(".")


def run_graph(session: Any, outputs: list[str], feeds: Batch) -> list[Array]:
    """Run a session, and word its failure for the caller."""
    try:
        return list(session.run(outputs, feeds, _QUIET))
    except Unavailable:  # the GPU is at fault, and not the inputs
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        reason = runtime_message(error)
        if reason.startswith("Unknown Category"):
            reason = (
                "a value is none of the categories that it learned, and it was exported to refuse others. "
                "Send known ones, or fit its OneHotEncoder with handle_unknown='ignore'"
            )
        raise Invalid(f"The model failed on these inputs: {reason}.", code="model_failed") from None


class ImportedRuntime:
    """Runs an imported graph: on the CPU, unless it is given another `session` of the model."""

    def __init__(
        self, model: bytes, graph: ImportedGraph, *, row_bytes: int, threads: int = 1, session: Any = None
    ) -> None:
        self._session, self._graph = session or open_session(model, CPU, threads), graph
        self._outputs = {output.role: output for output in graph.outputs}
        self._whole = [tensor.name for tensor in graph.inputs if not tensor.stacked]
        self._chunk_rows = graph.batch or chunk_rows(row_bytes, threads)

    def blank(self, rows: int) -> Batch:
        """Rows that it is known to run on."""
        rows = rows if self._graph.independent else self._graph.batch or TRIAL_ROWS
        return {tensor.name: tensor.trial(rows) for tensor in self._graph.inputs}

    def run(self, batch: Batch, outputs: list[str] | None = None) -> Batch:
        """Run the rows, in chunks if the graph allows. The outputs are named by their roles."""
        roles, rows, size = outputs or list(self._outputs), count_rows(batch), self._chunk_rows
        if not self._graph.independent:
            if self._graph.batch not in (None, rows):
                raise Invalid(
                    f"The model takes exactly {size} rows, and its answer for each depends on the others. "
                    f"Send {size}, not {rows}.",
                    code="wrong_shape",
                )
            return self._run(batch, roles)
        if rows <= size:
            return self._run_chunk(batch, roles)
        starts = range(0, rows, size)
        chunks = [self._run_chunk(take_rows(batch, slice(at, at + size)), roles) for at in starts]
        try:
            return join_batches(chunks)
        except ValueError:
            raise Invalid(
                "The model's answers for these rows differ in shape. Send one row at a time.",
                code="wrong_shape",
            ) from None

    def _run_chunk(self, batch: Batch, roles: list[str]) -> Batch:
        rows = count_rows(batch)
        size = self._graph.batch or rows
        if size > rows:  # copies of the last row, since zeros may be values that the graph refuses
            batch = take_rows(batch, np.minimum(np.arange(size), rows - 1))
        results = self._run(batch, roles)
        for role, values in results.items():
            if len(values) != size:
                name = quote(self._outputs[role].name)
                raise Invalid(f"The output {name} has {len(values)} rows for {size}.", code="model_failed")
        return take_rows(results, slice(rows)) if size > rows else results

    def _run(self, batch: Batch, roles: list[str]) -> Batch:
        feeds = batch | {name: batch[name][0, ...] for name in self._whole}
        outputs = [self._outputs[role] for role in roles]
        found, results = run_graph(self._session, [output.name for output in outputs], feeds), {}
        for output, values in zip(outputs, found, strict=True):
            values = values if output.stacked and values.ndim else values[None]
            results[output.role] = values.reshape(-1) if output.flattened else values
        return results
