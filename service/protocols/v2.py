"""Inference in the Open Inference Protocol, with Triton's extension for binary tensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, PROJECTION, SCORES
from modelkiln.models.common.errors import Invalid, Unreadable, listing, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.inference.cells import writable
from modelkiln.models.inference.decoding import DecodedRequest, Reader
from modelkiln.models.inference.encoding import JSON_HEADERS
from modelkiln.models.inference.options import Route
from modelkiln.models.inference.outputs import Result, options_for
from modelkiln.service.http.bodies import SMALL_BYTES, Headers
from modelkiln.service.inference.offloaded import NeedsHelper
from modelkiln.service.inference.parsing import ARRAY_BYTES
from modelkiln.service.inference.pipeline import INLINE_ARRAY_VALUES
from modelkiln.service.inference.schemas import SampleRequest
from modelkiln.service.protocols.call import BodyRequest
from modelkiln.service.protocols.tensor_inputs import default_options, from_tensors, parse_json_with_nan
from modelkiln.service.protocols.v2_schemas import DATATYPES, LENGTH_HEADER, InferRequest
from modelkiln.service.protocols.v2_tensors import as_bytes, fields_with_arrays, read_tensors

# MLServer's scikit-learn runtime names an output for the method that makes it.
METHODS = {"predict": PREDICTION, "predict_proba": PROBABILITIES, "transform": PROJECTION}
UNSUPPORTED = ("classification", "shared_memory_region")


class V2Request(BodyRequest):
    """A body of JSON, which binary tensors may follow."""

    def __init__(
        self, route: Route, body: bytes | Path, headers: Headers, id_column: str | None = None
    ) -> None:
        self.route, self.body, self._json_length = route, body, headers.get(LENGTH_HEADER)
        self._id_column = id_column

    def decode(self, reader: Reader, inline: bool) -> DecodedRequest:
        body = self.content(inline)
        text, binary = self._split(body)
        fields = fields_with_arrays(text) if len(text) > ARRAY_BYTES and not binary else None
        if inline and fields is None and len(text) > SMALL_BYTES:
            raise NeedsHelper
        message = InferRequest.parse(fields or parse_json_with_nan(text, reader.limits))
        large, samples = len(body) > SMALL_BYTES, self.route == "sample"
        pictures = reader.manifest.signature.kind.is_image and not samples
        if inline and (large or pictures) and any(each.datatype == "BYTES" for each in message.inputs):
            raise NeedsHelper
        tensors = read_tensors(message, binary)
        if inline and samples and reader.noise_values(_sample_request(tensors)) > INLINE_ARRAY_VALUES:
            raise NeedsHelper
        if inline and large and not _stay_arrays(reader, tensors):
            raise NeedsHelper
        return self._from_tensors(reader, message, tensors)

    def _split(self, body: bytes) -> tuple[bytes, memoryview]:
        """The body's JSON, and the binary tensors after it."""
        length = self._json_length
        if length is None:
            return body, memoryview(b"")
        if not (length.isdigit() and len(length) < 12 and 0 < int(length) <= len(body)):
            raise Unreadable(
                f"Inference-Header-Content-Length is {quote(length.decode('latin-1'))}. It has to be the "
                f"length of the JSON at the start of the body, which has {len(body)} bytes."
            )
        return body[: int(length)], memoryview(body)[int(length) :]

    def _from_tensors(self, reader: Reader, message: InferRequest, tensors: Batch) -> DecodedRequest:
        writer, graph = _writer(message), reader.manifest.imported
        if self.route == "sample":
            decoded = reader.noise(_sample_request(tensors))
        else:
            id_column = (message.parameters or {}).get("id", self._id_column)
            decoded = from_tensors(reader, default_options(self.route, id_column), tensors)
        wanted = [output.role for output in graph.outputs] if graph else list(writer.wanted)
        if wanted:
            decoded.options = options_for(self.route, wanted)
        decoded.writer = writer
        return decoded


def _stay_arrays(reader: Reader, tensors: Batch) -> bool:
    """Whether they reach the model without a Python object for each value."""
    if any(values.dtype.hasobject for values in tensors.values()):
        return False
    if reader.tensor_names == tensors.keys():
        return True
    if not reader.all_numbers:
        return False
    floats = all(values.dtype.kind == "f" for values in tensors.values())
    return len(tensors) == 1 or (floats and tensors.keys() == set(reader.names))


def _sample_request(tensors: Batch) -> SampleRequest:
    fields: dict[str, Any] = {}
    for name, values in tensors.items():
        if values.size != 1:
            raise Invalid(f"The input {quote(name)} of a generator is one value, not {values.size}.")
        value = values.item()
        fields[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return SampleRequest.parse({"model": "", **fields})


@dataclass(slots=True)
class Writer:
    """Encodes a result as the protocol's answer, in JSON or with binary tensors."""

    id: str | None
    binary: bool
    wanted: dict[str, bool]
    """The outputs that were asked for, and whether each is to be binary. Empty for all."""

    def __call__(self, result: Result) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        available, outputs, blocks = _outputs(result), [], []
        for name, binary in (self.wanted or dict.fromkeys(available, self.binary)).items():
            values = available[name] if name in available else _other_output(name, result, available)
            output: dict[str, Any] = {
                "name": name,
                "datatype": DATATYPES[values.dtype],
                "shape": values.shape,
            }
            if binary:
                blocks.append(as_bytes(values))
                output["parameters"] = {"binary_data_size": len(blocks[-1])}
            else:
                output["data"] = writable(values.ravel())
            outputs.append(output)
        answer: dict[str, Any] = {"model_name": result.model, "model_version": str(result.version)}
        if self.id is not None:
            answer["id"] = self.id
        decoded = result.request
        if decoded.warnings or decoded.seed is not None:
            # A parameter is a string, a number or a boolean.
            warnings = orjson.dumps([notice.model_dump() for notice in decoded.warnings]).decode()
            answer["parameters"] = {"warnings": warnings} | (
                {} if decoded.seed is None else {"seed": decoded.seed}
            )
        text = orjson.dumps(answer | {"outputs": outputs}, option=orjson.OPT_SERIALIZE_NUMPY)
        if not blocks:
            return text, JSON_HEADERS
        headers = [(b"content-type", b"application/octet-stream"), (LENGTH_HEADER, b"%d" % len(text))]
        return b"".join([text, *blocks]), headers


def _writer(request: InferRequest) -> Writer:
    binary, wanted = (request.parameters or {}).get("binary_data_output") is True, {}
    for output in request.outputs or ():
        parameters = output.parameters or {}
        for name in UNSUPPORTED:
            if name in parameters:
                raise Invalid(f"The output {quote(output.name)} asks for `{name}`. Leave that out.")
        wanted[output.name] = parameters.get("binary_data", binary) is True
    return Writer(request.id, binary, wanted)


def _outputs(result: Result) -> Batch:
    """The graph's outputs. An imported one's have the names and shapes that it gives them."""
    graph = result.manifest.imported
    if not graph:
        return result.tensors
    outputs = {}
    for output in graph.outputs:
        values = result.tensors[output.role]
        values = values[:, None] if output.flattened else values
        outputs[output.name] = values[0, ...] if not output.stacked and len(values) == 1 else values
    return outputs


def _other_output(name: str, result: Result, available: Batch) -> Array:
    if name == SCORES and "scores" in result.request.options:
        return result.scores()
    values = result.tensors.get(METHODS.get(name, name))
    if values is None:
        raise Invalid(f"The model has no output {quote(name)}. It has {listing(available)}.")
    return values[:, None] if name in METHODS and values.ndim == 1 else values
