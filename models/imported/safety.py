"""Checks an uploaded ONNX file, ours or anyone's, before anything runs it."""

import onnx
from google.protobuf.message import DecodeError

from modelkiln.models.artifact.onnx_walk import walk
from modelkiln.models.common.errors import Invalid, UnsupportedMedia, listing, quote

STANDARD_DOMAINS = {"": "", "ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml"}
# Built into ONNX Runtime, and the only way that it has to split text into words.
TOKENIZER = ("com.microsoft", "Tokenizer")
_PICKLE, _OLD_XGBOOST = b"\x80", b"binf"
_TREE_DUMPS = b"booster[0]:", b'[\n  { "nodeid"', b'{"name": "tree"', b'{"name":"tree"'


def parse_safely(data: bytes) -> onnx.ModelProto:
    """Parse an uploaded file, refusing pickles, external data and custom operators."""
    # ONNX Runtime reads a file with this mark in a format of its own, which nothing here has looked at.
    if data.startswith(_PICKLE) or data[4:8] == b"ORTM":
        raise _not_onnx(data)
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise _not_onnx(data) from None
    if not (model.ir_version and model.graph.output):
        raise _not_onnx(data)
    _refuse_external_data(model)
    _refuse_custom_operators(model)
    return model


def _not_onnx(data: bytes) -> UnsupportedMedia:
    command = "modelkiln import FILE --model NAME --trust"
    if data.startswith(_PICKLE):
        return UnsupportedMedia(
            "The file is a pickle, which can run any code when it is loaded, so the server never loads one. "
            f"Convert a scikit-learn model on your own machine with `{command}`.",
            code="pickle_refused",
        )
    if data.startswith(_OLD_XGBOOST) or data.lstrip().startswith(_TREE_DUMPS):
        return UnsupportedMedia(
            "The file looks like a dump of boosted trees, or XGBoost's old binary format, which cannot be "
            "imported. Use `save_model`: as model.txt in LightGBM, or as model.json in XGBoost.",
            code="not_onnx",
        )
    return UnsupportedMedia(
        "The file is not an ONNX model, nor LightGBM's or XGBoost's, or was cut off. Export a PyTorch model "
        "with torch.onnx.export. "
        f"Convert a scikit-learn pickle or joblib file on your own machine with `{command}`.",
        code="not_onnx",
    )


def _refuse_external_data(model: onnx.ModelProto) -> None:
    for tensor in walk(model, onnx.TensorProto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
            raise Invalid(
                f"The tensor {quote(tensor.name)} is external data: it is kept in another file, which the "
                "server will not open. Save the model as one file, with onnx.save(onnx.load(path), new_path) "
                "or torch.onnx.export(..., external_data=False).",
                code="external_data",
            )


def _refuse_custom_operators(model: onnx.ModelProto) -> None:
    used = {(node.domain, node.op_type) for node in walk(model, onnx.NodeProto)}
    # A function is made of nodes, which are checked like the rest. In `com.microsoft` and its like,
    # the runtime's own operator of that name would run in its place.
    own = {(each.domain, each.name) for each in model.functions if "com.m" not in str(each.domain)}
    custom = [
        f"{domain}.{name}".lstrip(".")
        for domain, name in sorted(used - own - {TOKENIZER}, key=str)
        if domain not in STANDARD_DOMAINS or not onnx.defs.has(str(name), STANDARD_DOMAINS[domain])
    ]
    if custom:
        raise Invalid(
            f"The graph has custom operators: {listing(custom)}. Export it with those of the ai.onnx and "
            "ai.onnx.ml domains alone, and without a runtime's optimisations.",
            code="custom_operator",
        )
