"""The messages of the Open Inference Protocol. Unknown fields are ignored, as its other servers do."""

from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, Field

from modelkiln.models.common.types import Parsed
from modelkiln.service.http.openapi_examples import FRUIT, example

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "FP32", "FP64", "BF16", "BYTES",
]  # fmt: skip
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(name.lower().replace("fp", "float").replace("bytes", "object")).newbyteorder("<")
    for name in get_args(Datatype)
    if name != "BF16"
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
LENGTH_HEADER = b"inference-header-content-length"

Size = Annotated[int, Field(strict=True, ge=0, lt=2**31)]
Parameters = dict[str, Any] | None


class RequestInput(Parsed):
    name: str
    shape: list[Size] = Field(max_length=16)
    datatype: Datatype
    parameters: Parameters = Field(None, description="`binary_data_size`, where the data follows the JSON.")
    data: Any = Field(None, description="A flat list, row by row, or lists nested as `shape`.")


class RequestOutput(Parsed):
    name: str
    parameters: Parameters = Field(None, description="`binary_data`: whether it is to follow the JSON.")


class InferRequest(Parsed):
    model_config = example(
        {"inputs": [{"name": k, "shape": [1, 1], "datatype": "FP64", "data": [v]} for k, v in FRUIT.items()]}
    )
    id: str | None = None
    parameters: Parameters = Field(
        None,
        description="`binary_data_output`: the default of `binary_data`. `id`: the input of the rows' ids.",
    )
    inputs: list[RequestInput]
    outputs: list[RequestOutput] | None = Field(None, max_length=100)


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int] = Field(description="-1 for an axis of any length.")


class ResponseOutput(TensorMetadata):
    parameters: Parameters = None
    data: list[Any] | None = None


class InferResponse(BaseModel):
    model_config = example(
        {
            "model_name": "fruit",
            "model_version": "1",
            "outputs": [{"name": "prediction", "datatype": "BYTES", "shape": [1], "data": ["apple"]}],
        }
    )
    model_name: str
    model_version: str
    id: str | None = None
    parameters: Parameters = Field(None, description="`warnings`, as JSON text, and a generator's `seed`.")
    outputs: list[ResponseOutput]


class ModelMetadata(BaseModel):
    model_config = example(
        {
            "name": "fruit",
            "versions": ["1"],
            "platform": "onnx_onnxv1",
            "inputs": [{"name": name, "datatype": "FP64", "shape": [-1, 1]} for name in FRUIT],
            "outputs": [{"name": "prediction", "datatype": "BYTES", "shape": [-1]}],
            "parameters": {"classes": '["apple","plum"]'},
        }
    )
    name: str
    versions: list[str]
    platform: str = "onnx_onnxv1"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    parameters: dict[str, str] = Field(description="`classes`, as JSON text, in the order of probabilities.")


class ServerMetadata(BaseModel):
    model_config = example({"name": "modelkiln", "version": "0.1.0", "extensions": ["binary_tensor_data"]})
    name: str
    version: str
    extensions: list[str]


class ServerState(BaseModel):
    model_config = example({"live": True, "ready": True})
    live: bool = True
    ready: bool = Field(False, exclude_if=lambda ready: not ready)


class ModelReady(BaseModel):
    model_config = example({"name": "fruit", "ready": True})
    name: str
    ready: bool = True


class IndexEntry(BaseModel):
    model_config = example({"name": "fruit", "version": "1", "state": "READY", "reason": ""})
    name: str
    version: str
    state: str = "READY"
    reason: str = ""
