"""The manifest of an imported graph."""

import math
from typing import Any

import numpy as np
import onnx

from modelkiln.models.artifact.imported_interface import COLUMNS_KEY, GraphInput, GraphOutput, ImportedGraph
from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES, Manifest, Metrics
from modelkiln.models.artifact.onnx_walk import has_trees
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.imported.adapting import class_labels, metadata_costs, metadata_list
from modelkiln.models.imported.categories import Categories
from modelkiln.models.imported.probing import Probe
from modelkiln.models.imported.rows import column_type

ALGORITHM = "onnx"
MAX_EXAMPLE_VALUES = 20_000
INNER_TENSORS = 8  # a guess at how much larger than its inputs and outputs a graph's own tensors are


def describe(model: onnx.ModelProto, session: Any, limits: Limits) -> Manifest:
    """Run the graph on made-up rows, and write what that shows as its manifest."""
    probe = Probe(model, session)
    graph = probe.graph()
    outputs, classes = _with_roles(graph, probe.results, model)
    signature = _signature(graph.inputs, probe.categories, metadata_list(model, COLUMNS_KEY, (str,)), limits)
    sizes = [math.prod(tensor.trial_shape) for tensor in graph.inputs]
    sizes += [values.size for values in probe.results.values()]
    return Manifest(
        algorithm=ALGORITHM,
        task="classification" if classes else None,
        operations=["predict"],
        params={},
        signature=signature,
        foreign=graph.model_copy(update={"outputs": outputs}),
        target=None,
        classes=classes,
        costs=metadata_costs(model, classes or []),
        sampler=None,
        row_bytes=4 * INNER_TENSORS * max(sizes),
        has_trees=has_trees(model),
        example=_example(graph.inputs, signature),
        metrics=Metrics(train={}, test=None, baseline=None),
        details={
            "producer": f"{model.producer_name} {model.producer_version}".strip()[:200] or None,
            "outputs": [{"name": output.name, "shape": output.row_shape} for output in outputs],
            "fixed_batch": graph.batch,
            "independent_rows": graph.independent,
        },
        parity=None,
        lineage=None,
    )


def _with_roles(
    graph: ImportedGraph, results: Batch, model: onnx.ModelProto
) -> tuple[list[GraphOutput], list[Any] | None]:
    """The outputs with their roles, and the classes if it is a classifier.

    The first output is the prediction. A label followed by a column for each class makes a classifier.
    """
    first, *rest = graph.outputs
    flattened = first.row_shape == (1,) and model.producer_name == "skl2onnx"
    first = first.model_copy(update={"role": PREDICTION, "flattened": flattened})
    classes = class_labels(model)
    if not (classes and graph.independent and first.width == 1 and rest):
        return [first, *rest], None
    if rest[0].row_shape != (len(classes),) or not set(results[first.name].ravel().tolist()) <= set(classes):
        return [first, *rest], None
    # skl2onnx calls an SVM's margins "probabilities" too.
    role = PROBABILITIES if _are_probabilities(results[rest[0].name]) else SCORES
    return [first, rest[0].model_copy(update={"role": role}), *rest[1:]], classes


def _are_probabilities(values: Array) -> bool:
    return values.dtype.kind == "f" and values.min() >= -1e-6 and np.allclose(values.sum(-1), 1, atol=1e-3)


def unlabelled_classes(manifest: Manifest) -> int:
    """The width of the graph's first output, if that may be a score for each class and no label; else 0."""
    assert manifest.imported is not None
    first = manifest.imported.outputs[0]
    fits = not manifest.classes and first.stacked and first.dtype.startswith("float")
    return first.width if fits and first.width and first.width > 1 else 0


def gives_probabilities(model: onnx.ModelProto, session: Any) -> bool:
    """Whether the graph's first output holds probabilities, and not logits."""
    return _are_probabilities(next(iter(Probe(model, session).results.values())))


def _signature(
    inputs: list[GraphInput], categories: Categories, names: list[str] | None, limits: Limits
) -> Signature:
    """The inputs side by side as a table's columns, if they fit in one."""
    if not all(tensor.width for tensor in inputs) or sum(t.width or 0 for t in inputs) > limits.max_columns:
        return Signature()
    places = [(tensor, place) for tensor in inputs for place in range(tensor.width or 0)]
    if names is not None and len(names) != len(places):
        raise Invalid(
            f"The metadata `{COLUMNS_KEY}` has {len(names)} names for {len(places)} columns.",
            code="invalid_manifest",
        )
    made_up = [tensor.name if tensor.width == 1 else f"{tensor.name}[{place}]" for tensor, place in places]
    columns = []
    for name, (tensor, place) in zip(names or made_up, places, strict=True):
        known = categories.get((tensor.name, place)) if tensor.dtype == "object" else None
        columns.append(Input(name=name, type="category" if known else column_type(tensor), categories=known))
    return Signature(
        inputs=columns, unnamed=names is None and (len(inputs) == 1 or len(places) > len(inputs))
    )


def _example(inputs: list[GraphInput], signature: Signature) -> Any:
    if sum(math.prod(tensor.trial_shape) for tensor in inputs) > MAX_EXAMPLE_VALUES:
        return None
    if signature.inputs and not signature.unnamed:
        cells = [cell for tensor in inputs for cell in tensor.trial(1).ravel().tolist()]
        return {column.name: cell for column, cell in zip(signature.inputs, cells, strict=True)}
    row = {tensor.name: tensor.trial(1).tolist()[0] for tensor in inputs}
    return row[inputs[0].name] if len(inputs) == 1 and inputs[0].row_shape else row
