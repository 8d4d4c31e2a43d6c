"""Which values many training rows share, so that showing one points to no single row."""

from modelkiln.models.common.types import Record

MIN_ROWS = 5
"""What fewer training rows than this have in common is shown only to a key that may read the data."""


class Census(Record):
    common: dict[str, list[str]]
    """For each category or text column, the categories or words that `MIN_ROWS` rows or more hold."""
    sparse: list[str]
    """The number, boolean and date columns whose statistics rest on fewer rows than that."""


def is_sparse(values: int, unusual: int) -> bool:
    """Whether a column has few values, or few that differ from its usual one."""
    return values < MIN_ROWS or 0 < unusual < MIN_ROWS
