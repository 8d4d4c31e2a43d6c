"""Turns what a user sent into a dataset file, and joins stored files, in a helper process."""

import importlib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from modelkiln.models.artifact.read_options import ReadOptions, read_options
from modelkiln.models.common.loading import loading_for_good
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Limits, Settings
from modelkiln.models.common.threads import use_threads
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.dataset.table import Dataset, DatasetSummary
from modelkiln.models.jobs.recipe import Recipe

MAX_JOINED = 1000


class TrainFields(Recipe, ReadOptions):
    dataset: str | Annotated[list[str], Field(min_length=1, max_length=MAX_JOINED)] | None = None
    """The id or name of a stored dataset, or a list of datasets with the same columns, one after another."""
    rows: list[dict[str, Any]] | None = None
    """The data, as one object for each row."""
    test_dataset: str | None = None
    """A stored dataset to test on, in place of `test_size`."""

    @field_validator("dataset")
    @classmethod
    def _unwrap_single(cls, names: str | list[str] | None) -> str | list[str] | None:
        return names[0] if isinstance(names, list) and len(names) == 1 else names

    @model_validator(mode="after")
    def _check_reading(self) -> Self:
        if self.dataset is not None:
            self.refuse_for_stored_data()
        return self

    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields), exclude_unset=True))


def import_decoders() -> None:
    with loading_for_good():
        importlib.import_module("modelkiln.models.data.conversion")


def convert_file(
    file: Path, labels: Path | None, options: ReadOptions, settings: Settings, to: Path
) -> DatasetSummary:
    from modelkiln.models.data.conversion import convert

    use_threads(thread_count(settings))
    return convert(file, to, labels=labels, options=options, limits=settings)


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


def join_files(files: dict[str, Path], limits: Limits, to: Path) -> DatasetSummary:
    """Join the files of stored datasets, which are given by the datasets' names."""
    from modelkiln.models.data.joining import join_datasets
    from modelkiln.models.dataset.storage import load_dataset

    check_decoded_size(sum(file.stat().st_size for file in files.values()), limits)
    return _save(join_datasets({name: load_dataset(file) for name, file in files.items()}, limits), to)


def join_result(parts: list[Path], to: Path) -> None:
    """Join the Parquet files of a job's parts."""
    from modelkiln.models.inference.parquet import join_parquet

    join_parquet(parts, to)


def _save(dataset: Dataset, path: Path) -> DatasetSummary:
    from modelkiln.models.dataset.storage import save_dataset, summarise

    save_dataset(dataset, path)
    return summarise(dataset)
