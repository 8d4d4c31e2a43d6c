"""How much of a table a fit can hold."""

from collections.abc import Callable

from modelkiln.models.common.errors import Invalid, Notice
from modelkiln.models.common.settings import GIB, MIB
from modelkiln.models.dataset.table import DatasetSummary

LIBRARY_BYTES = 512 * MIB  # of a fit's process, before it has any rows
TABLE_COPIES = 2  # as it is stored, and as the model's inputs; the algorithm's own estimate has the features
ENOUGH_ROWS, ENOUGH_SHARE = 100_000, 0.125
"""If neither so many rows nor a table of that share of the memory fits, the parameters are at fault."""
STEP = 0.85


def sample_share(data: DatasetSummary, memory: int, check: Callable[[float, int], None]) -> float:
    """The largest share of the rows that fits the memory.

    `check` takes a share and the bytes that are left for the algorithm, and raises if those are too few.
    """
    usable = memory - min(LIBRARY_BYTES, memory // 2)
    least = min(ENOUGH_ROWS / data.rows, _share_within(ENOUGH_SHARE * usable, data))
    share = 1.0
    while share > least and data.kind == "table":
        try:
            check(share, usable - round(share * _held_bytes(data)))
        except Invalid as error:
            if error.code != "too_much_memory":
                raise
            share = max(STEP * share, least)
        else:
            return share
    check(share, memory)
    return share


def share_of_test_rows(test: DatasetSummary | None, memory: int) -> float:
    """The share of a test dataset that is held beside the training rows."""
    return _share_within(ENOUGH_SHARE * memory, test) if test and test.kind == "table" else 1


def sample_notices(
    data: DatasetSummary, share: float, test: DatasetSummary | None, test_share: float, memory: int
) -> list[Notice]:
    def notice(what: str, rows: int, taken: float) -> Notice:
        message = (
            f"{what} has {rows:,} rows, too many for the {memory / GIB:.3g} GiB that a fit may use. "
            f"The job takes a random sample of about {round(taken * rows):,}, from all over it. For more "
            "rows, raise MODELKILN_FIT_MEMORY_BYTES."
        )
        return Notice(code="sampled_rows", message=message)

    notices = [notice("The dataset", data.rows, share)] if share < 1 else []
    if test and test_share < 1:
        notices.append(notice("`test_dataset`", test.rows, test_share))
    return notices


def _share_within(memory: float, data: DatasetSummary) -> float:
    return min(memory / max(_held_bytes(data), 1), 1)


def _held_bytes(data: DatasetSummary) -> int:
    cells = 8 * data.rows * len(data.columns)
    return (data.memory_bytes or cells) + (TABLE_COPIES - 1) * cells  # the copies share their strings
