"""The inputs of the version that a job trains. A retraining keeps those of the live version where it can."""

import pandas as pd

from modelkiln.models.artifact.signature import ImageInput, Input, Signature
from modelkiln.models.common.errors import Invalid, listing, quote
from modelkiln.models.common.types import Batch, as_names
from modelkiln.models.data.read import conform
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.jobs.columns import USE_ANYWAY, left_out
from modelkiln.models.jobs.plan import MAX_IMAGE_SIDE, Plan
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.features.identifiers import identifies_rows


def choose_signature(data: Dataset, spec: JobSpec, monitor: Monitor) -> Signature:
    """The inputs that the model will take."""
    plan, live = spec.plan, live_inputs(spec)
    columns = {column.name: column for column in data.columns}
    beside_inputs = plan.targets + as_names(plan.weight)
    reading = data.reading.model_copy(
        update={"target": plan.target or data.reading.target, "beside_inputs": beside_inputs}
    )
    if plan.image_shape:
        image = _image_input(data, spec, [columns[name] for name in plan.features])
        return Signature(image=image, reading=reading)
    needed, unused = {}, _identifiers_of_generator(columns, spec)
    for name in plan.features:
        if live and name in plan.optional_texts and name not in live:
            reason = f"it is free text that the live version does not take. {USE_ANYWAY}"
            monitor.warnings.append(left_out(name, reason))
        elif name in unused:
            needed[name] = unused[name]
        elif _becomes_category(columns[name], data, plan, live):
            message = (
                f"{quote(name)} is named as an identifier, so its numbers were learned as categories. If "
                "they are quantities, say so in `types`."
            )
            monitor.warn("identifier_as_category", message, name)
            needed[name] = Input(name=name, type="category")
        else:
            needed[name] = Input(name=name, type=columns[name].type)
    return Signature(inputs=_like_live(needed, live, columns, spec), reading=reading)


def live_inputs(spec: JobSpec) -> dict[str, Input]:
    """The live version's columns in order, if this job trains the same kind of model again."""
    live = spec.live and spec.live.manifest
    if (
        not live
        or live.imported
        or (live.task, live.target_names) != (spec.plan.task, spec.plan.target_names)
    ):
        return {}
    return {column.name: column for column in live.signature.inputs}


def read_rows(data: Dataset, signature: Signature) -> Batch:
    """The dataset as the graph's inputs. Unused columns are read too if it has them, for the live version."""
    types = {column.name: column.type for column in data.columns}

    def readable(column: Input) -> bool:
        return column.name in types and column.type in (types[column.name], "category", "text")

    inputs = [c.model_copy(update={"unused": False}) if readable(c) else c for c in signature.inputs]
    return conform(data, Signature(inputs=inputs, image=signature.image, reading=signature.reading))


def _identifiers_of_generator(columns: dict[str, Column], spec: JobSpec) -> dict[str, Input]:
    """The columns that identify rows. A generator keeps them blank, so it need not learn them at all."""
    entry = spec.recipe.entry()
    if "generation" not in entry.tasks:
        return {}
    inputs = [Input(name=name, type=columns[name].type, unused=True) for name in spec.plan.features]
    unused = {each.name: each for each in inputs if identifies_rows(each, columns[each.name].values)}
    if len(unused) == len(inputs):
        raise Invalid(
            f"No column is left to learn from: the values of {listing(unused)} identify single rows, so "
            f"`{entry.name}` would not repeat them."
        )
    return unused


def _becomes_category(column: Column, data: Dataset, plan: Plan, live: dict[str, Input]) -> bool:
    if column.type != "number" or column.name not in plan.categories:
        return False
    was_a_number = column.name in live and live[column.name].type == "number"
    return not was_a_number and column.name not in data.reading.options.types


def _like_live(
    needed: dict[str, Input], live: dict[str, Input], columns: dict[str, Column], spec: JobSpec
) -> list[Input]:
    """The live version's inputs in their order, if they hold all that is needed: callers send lists by it."""
    if not needed.keys() <= live.keys():
        return list(needed.values())
    spare = [column for name, column in live.items() if name not in needed]
    # A model that gives rows back has to learn every column. `promote: always` asks for no compatibility.
    entry = spec.recipe.entry()
    only_predicts = entry.operations == ("predict",) and entry.supervised()
    if not only_predicts or spec.recipe.promote == "always":
        constant = (
            c.name in columns and c.type != "text" and len(pd.unique(columns[c.name].values)) == 1
            for c in spare
        )
        if not all(constant):
            return list(needed.values())
    return [
        needed.get(name) or Input(name=name, type=column.type, unused=only_predicts)
        for name, column in live.items()
    ]


def _image_shape(spec: JobSpec) -> tuple[int, int, int]:
    """The plan's, unless it keeps photographs larger for an encoder than the live version takes them."""
    planned, recipe = spec.plan.image_shape, spec.recipe
    assert planned
    live = spec.live.manifest.signature.image if spec.live else None
    if not (live and spec.plan.encoders) or recipe.image_shape or recipe.promote == "always":
        return planned
    was_shrunk = max(live.shape[:2]) == MAX_IMAGE_SIDE < max(planned[:2])
    return live.shape if was_shrunk and live.shape[2] == planned[2] else planned


def _image_input(data: Dataset, spec: JobSpec, pixels: list[Column]) -> ImageInput:
    black, white = data.pixel_range or (
        min(0, *(column.values.min() for column in pixels)),
        max(column.values.max() for column in pixels),
    )
    pixel_range = (black, white if white > black else black + 1)
    return ImageInput(
        shape=_image_shape(spec),
        pixel_range=pixel_range,
        columns=[column.name for column in pixels] or None,
        holes=spec.recipe.entry().feature_spec.gaps == "holes",
    )
