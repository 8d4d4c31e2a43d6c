"""A version's inputs and outputs as the Open Inference Protocol describes them."""

import numpy as np

from modelkiln.models.artifact.imported_interface import Tensor
from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.signature import IMAGES
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.scorer import Scorer
from modelkiln.service.protocols.call import main_route
from modelkiln.service.protocols.v2_schemas import DATATYPES, TensorMetadata

ANY = -1
COLUMN_DATATYPES = {"number": "FP64", "boolean": "BOOL"}


def inputs_of(manifest: Manifest) -> list[TensorMetadata]:
    if manifest.imported:
        return [_of_graph(tensor, manifest) for tensor in manifest.imported.inputs]
    if main_route(manifest.operations) == "sample":
        fields = {"n": "INT64", "seed": "INT64"} | ({"label": "BYTES"} if manifest.classes else {})
        return [TensorMetadata(name=name, datatype=datatype, shape=[1]) for name, datatype in fields.items()]
    if image := manifest.signature.image:
        return [TensorMetadata(name=IMAGES, datatype="FP32", shape=[ANY, *image.shown_shape])]
    return [
        TensorMetadata(name=column.name, datatype=COLUMN_DATATYPES.get(column.type, "BYTES"), shape=[ANY, 1])
        for column in manifest.signature.inputs
    ]


def outputs_of(scorer: Scorer) -> list[TensorMetadata]:
    """The outputs of a request that names none."""
    manifest = scorer.manifest
    if manifest.imported:
        return [_of_graph(tensor, manifest) for tensor in manifest.imported.outputs]
    names = scorer.output_set(main_route(manifest.operations), DecodedRequest({})).tensors
    return [
        TensorMetadata(name=name, datatype=DATATYPES[values.dtype], shape=[ANY, *values.shape[1:]])
        for name, values in scorer.trial_outputs.items()
        if name in names
    ]


def _of_graph(tensor: Tensor, manifest: Manifest) -> TensorMetadata:
    assert manifest.imported is not None
    rows = None if manifest.imported.independent else manifest.imported.batch
    shape = [rows] * tensor.stacked + list(tensor.row_shape)
    return TensorMetadata(
        name=tensor.name,
        datatype=DATATYPES[np.dtype(tensor.dtype)],
        shape=[ANY if size is None else size for size in shape],
    )
