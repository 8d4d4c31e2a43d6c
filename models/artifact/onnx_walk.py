"""Finds the nodes or tensors nested anywhere in an ONNX model."""

from collections.abc import Iterator
from typing import TypeVar

import onnx
from google.protobuf.message import Message

Part = TypeVar("Part", bound=Message)


def walk(message: Message, kind: type[Part]) -> Iterator[Part]:
    """Yield every message of a kind, however deep: in branches, loops, functions and attributes too."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its bytes
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from walk(part, kind)


def has_trees(model: onnx.ModelProto) -> bool:
    return any(node.op_type.startswith("TreeEnsemble") for node in model.graph.node)
