"""Faults that stop a request and warnings that do not. Each gives the cause and the cure."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel, Field, computed_field

MAX_FAULTS = 20
NOTES = {
    # Of a file
    "absent_pictures",
    "bounded_numbers",
    "day_counts",
    "dotted_codes",
    "durations",
    "long_numbers",
    "missing_or_category",
    "nested_column",
    "percentages",
    "renamed_column",
    "resized_pictures",
    "several_sheets",
    "short_rows",
    "skipped_rows",
    "stray_files",
    "stray_quotes",
    "total_row",
    "unlabelled_pictures",
    "unused_arrays",
    # Of a job
    "approximate",
    "blank_order",
    "blank_target",
    "class_never_predicted",
    "column_left_out",
    "dependent_columns",
    "encoder_dropped",
    "encoder_skipped",
    "encoder_unavailable",
    "gpu_failed",
    "holds_training_rows",
    "identifier_as_category",
    "identifier_withheld",
    "joined_types",
    "many_categories",
    "respelled_labels",
    "seen_by_base",
    "split_by_folder",
    "split_by_group",
    "split_by_time",
    "task_guessed",
    "text_used",
    "time_joined",
    "time_limit",
    # Of an import
    "best_round",
    "classes_named",
    "raw_scores",
    "scaled_probabilities",
    # Of a call
    "future_ignored",
    "ignored_params",
    "series_not_drawn",
    "text_cut",
    "unseen_category",
    "unweighted",
    "values_withheld",
}
"""The warnings that only say what was done. Any other is serious."""


class Notice(BaseModel, frozen=True):
    """A warning: something that the user should know, though the work went on."""

    code: str
    message: str
    column: str | None = Field(None, exclude_if=lambda column: column is None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def level(self) -> Literal["note", "serious"]:
        """`serious` where the model or the reading may be wrong."""
        return "note" if self.code in NOTES else "serious"


class Fault(BaseModel, frozen=True):
    """One wrong place in the user's data. Rows count from 0."""

    row: int | None = None
    column: str | None = None
    message: str


class KilnError(Exception):
    """The base of every error that is shown to a user. `code` is stable, for programs to match on."""

    code = "error"

    def __init__(self, detail: str, *, code: str | None = None, faults: Sequence[Fault] = ()) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.faults = list(faults[:MAX_FAULTS])


class Unreadable(KilnError):
    code = "unreadable"


class Invalid(KilnError):
    """Readable, but wrong."""

    code = "invalid"


class UnsupportedMedia(KilnError):
    code = "unsupported_media_type"


class TooLarge(KilnError):
    code = "too_large"


class Unauthenticated(KilnError):
    code = "unauthenticated"


class Forbidden(KilnError):
    code = "forbidden"


class RateLimited(KilnError):
    code = "rate_limited"

    def __init__(self, detail: str, retry_seconds: float) -> None:
        super().__init__(detail)
        self.retry_seconds = retry_seconds


class NotFound(KilnError):
    code = "not_found"


class Conflict(KilnError):
    code = "conflict"


class Busy(KilnError):
    code = "busy"


class Unavailable(KilnError):
    """The fault is the server's: the same request may work later."""

    code = "unavailable"


def invalid_rows(faults: Sequence[Fault]) -> Invalid:
    """An error that spells out the first of the faults and carries the rest."""
    first = faults[0]
    place = [] if first.row is None else [f"row {first.row}"]
    if first.column is not None:
        place.append(f"column {quote(first.column)}")
    detail = f"In {', '.join(place)}: {first.message}" if place else first.message
    others = " See `errors` for more." if len(faults) > 1 else ""
    return Invalid(detail + others, code="invalid_rows", faults=faults)


def renumbered(error: KilnError, rows: Sequence[int]) -> KilnError:
    """An error about a selection of rows, with each row under its number in the whole, which `rows` gives."""
    if not any(fault.row is not None for fault in error.faults):
        return error
    moved = invalid_rows(
        [f if f.row is None else f.model_copy(update={"row": rows[f.row]}) for f in error.faults]
    )
    moved.code = error.code
    return moved


def quote(value: object) -> str:
    """A user's value as a message shows it: cut short, with control characters escaped."""
    shown = repr(value)
    return shown if len(shown) <= 100 else shown[:97] + "..."


def listing(values: Iterable[object], most: int = 10) -> str:
    """The first values, quoted and with commas between, and how many more there are."""
    everything = list(values)
    rest = f" and {len(everything) - most} more" if len(everything) > most else ""
    return ", ".join(map(quote, everything[:most])) + rest


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append that suggests the nearest name, or nothing if none is near."""
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(typed[:100].casefold(), folded, n=1)
    return f" Did you mean {quote(folded[nearest[0]])}?" if nearest else ""
