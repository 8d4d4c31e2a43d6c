"""The two forms in which outcomes are sent. The functions that read them run in a helper process."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.read_options import ReadOptions, read_options
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Strict
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.live.answers import Outcomes

Name = Annotated[Any, WithJsonSchema({"type": ["string", "number", "null"]})]


class Outcome(Strict):
    id: Name = None
    """The value that the row had in the call's `id` column."""
    series: Name = None
    """With `time`, it names a forecast as /forecast did, in place of `id`."""
    time: Name = None
    actual: Annotated[Any, WithJsonSchema({"type": ["string", "number", "boolean", "array"]})]
    """Its true class or number; a list, where the model has several targets."""


class OutcomeList(Strict):
    outcomes: list[Outcome] = Field(min_length=1, fail_fast=True)


class OutcomeFields(ReadOptions):
    id: str | None = None
    """The column of the ids. By default `id`, or the only other column."""
    actual: list[str] | None = None
    """The column of the true values, or one for each target. By default `actual`, or the target's name."""


def read_json(body: Path, limits: Limits, versions: dict[int, Manifest]) -> Outcomes:
    from modelkiln.models.live.outcomes import check_count, read_outcome_lists, read_timed_lists

    fields = parse_json(body.read_bytes(), limits)
    if isinstance(fields, dict) and isinstance(listed := fields.get("outcomes"), list):
        check_count(len(listed))  # before each becomes an `Outcome`
    outcomes = OutcomeList.parse(fields).outcomes
    ids, actual = [outcome.id for outcome in outcomes], [outcome.actual for outcome in outcomes]
    if all(each is None for each in ids):
        columns = {name: [getattr(outcome, name) for outcome in outcomes] for name in ("series", "time")}
        return read_timed_lists(columns | {"actual": actual}, limits, versions)
    return read_outcome_lists(ids, actual, limits, versions)


def read_file(file: Path, fields: OutcomeFields, limits: Limits, versions: dict[int, Manifest]) -> Outcomes:
    from modelkiln.models.live.outcomes import OutcomeColumns, read_outcome_file

    named = OutcomeColumns(fields.id, fields.actual)
    return read_outcome_file(file, named, read_options(fields), limits, versions)
