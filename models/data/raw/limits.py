"""The checks of an input's size, made before the memory is spent. Each refusal names its setting."""

from modelkiln.models.common.errors import TooLarge
from modelkiln.models.common.settings import Limits


class DecodedTooLarge(TooLarge):
    size = 0
    """The bytes that the data takes at least."""


def check_decoded_size(size: int, limits: Limits) -> None:
    if size > limits.max_unpacked_bytes:
        found = f"The data takes at least {size:,} bytes once unpacked"
        error = DecodedTooLarge(_refusal(found, "max_unpacked_bytes", limits).detail)
        error.size = size
        raise error


def check_table_size(size: int, limits: Limits) -> None:
    """For a table that goes to the disk in chunks."""
    if size > limits.max_table_bytes:
        raise _refusal(f"The table takes at least {size:,} bytes once decoded", "max_table_bytes", limits)


def check_width(columns: int, limits: Limits) -> None:
    if columns > limits.max_columns:
        raise _refusal(f"The table has at least {columns:,} columns", "max_columns", limits)


def check_members(count: int, limits: Limits) -> None:
    if count > limits.max_archive_members:
        raise _refusal(f"The archive has {count:,} members", "max_archive_members", limits)


def too_many_pixels(limits: Limits) -> TooLarge:
    return _refusal("The picture has too many pixels", "max_image_pixels", limits, cure="Shrink it.")


def _refusal(found: str, setting: str, limits: Limits, cure: str = "Send less.") -> TooLarge:
    return TooLarge(
        f"{found}, and the limit is {getattr(limits, setting):,} (the `{setting}` setting). {cure}"
    )
