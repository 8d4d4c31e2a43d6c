"""Turns what a user sent into a dataset file. These functions run in a helper process."""

import importlib
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from modelkiln.models.artifact.read_options import ReadOptions, read_options
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.dataset.table import Dataset, DatasetSummary
from modelkiln.models.jobs.recipe import Recipe


class TrainFields(Recipe, ReadOptions):
    dataset: str | None = None
    """The id or name of a stored dataset."""
    rows: list[dict[str, Any]] | None = None
    """The data, as one object for each row."""
    test_dataset: str | None = None
    """A stored dataset to test on, in place of `test_size`."""

    @model_validator(mode="after")
    def _check_reading(self) -> Self:
        if self.dataset is not None and (late := self.model_fields_set & ReadOptions.model_fields.keys()):
            raise ValueError(f"`{min(late)}` says how to read a file. Send it with the upload to /datasets")
        return self

    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields), exclude_unset=True))


def import_decoders() -> None:
    importlib.import_module("modelkiln.models.data.read")


def convert_file(
    file: Path, labels: Path | None, options: ReadOptions, limits: Limits, to: Path
) -> DatasetSummary:
    from modelkiln.models.data.read import read_dataset

    return _save(read_dataset(file, labels=labels, options=options, limits=limits), to)


def convert_rows(fields: TrainFields, limits: Limits, to: Path) -> DatasetSummary | None:
    from modelkiln.models.data.read import dataset_from_records

    if fields.rows is None:
        return None
    return _save(dataset_from_records(fields.rows, options=read_options(fields), limits=limits), to)


def convert_json(body: Path, limits: Limits, to: Path) -> tuple[TrainFields, DatasetSummary | None]:
    """Save a JSON body's rows as a dataset. Returns its other fields, and the dataset's summary."""
    fields = TrainFields.parse(parse_json(body.read_bytes(), limits))
    fields.entry()
    return fields.model_copy(update={"rows": None}), convert_rows(fields, limits, to)


def _save(dataset: Dataset, path: Path) -> DatasetSummary:
    from modelkiln.models.dataset.storage import save_dataset, summarise

    save_dataset(dataset, path)
    return summarise(dataset)
