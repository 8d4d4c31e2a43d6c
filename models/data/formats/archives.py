"""zip and gzip, within the limits. A member's name is only ever a key, never a path."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from isal import igzip
from isal.igzip_lib import IsalError

from modelkiln.models.common.errors import Unreadable
from modelkiln.models.common.settings import MIB, Limits
from modelkiln.models.data.raw.limits import check_decoded_size, check_members

_DAMAGE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    igzip.BadGzipFile,
    zlib.error,
    cast(type[Exception], IsalError),  # its stub declares an instance
    EOFError,
    struct.error,
    UnicodeDecodeError,
)
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")
_END_RECORDS = 2**16 + 200
"""The records that end a zip lie within this many bytes of its end."""


@contextmanager
def _refuse_if_damaged(kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise Unreadable(
            f"The {kind} file is damaged or cut off. Make it and send it again.", code="corrupt_archive"
        ) from error


def gunzip(stream: IO[bytes], copy: IO[bytes], limits: Limits) -> IO[bytes]:
    # A first pass that writes nothing refuses a bomb without filling the disk.
    if 1032 * stream.seek(0, io.SEEK_END) > limits.max_unpacked_bytes:  # deflate's greatest ratio
        size = 0
        for chunk in _gunzipped(stream):
            size += len(chunk)
            # Counting on past a low limit tells the caller how much room the file needs.
            if size > max(limits.max_unpacked_bytes, limits.max_body_bytes):
                break
        check_decoded_size(size, limits)
    for chunk in _gunzipped(stream):
        copy.write(chunk)
    copy.seek(0)
    return copy


def _gunzipped(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    # ISA-L is several times faster than zlib, which takes seconds to find that a file passes the limit.
    with _refuse_if_damaged("gzip"), igzip.GzipFile(fileobj=stream, mode="rb") as unpacked:  # type: ignore[no-untyped-call]
        while chunk := unpacked.read(MIB):
            yield chunk


def open_zip(stream: IO[bytes], limits: Limits) -> zipfile.ZipFile:
    check_members(_declared_members(stream), limits)
    with _refuse_if_damaged("zip, spreadsheet or npz"):
        try:
            archive = zipfile.ZipFile(stream)
        except (NotImplementedError, ValueError, OSError) as error:
            raise zipfile.BadZipFile from error
    members = archive.infolist()
    check_members(len(members), limits)
    # `zipfile` never gives more of a member than its declared size.
    check_decoded_size(sum(member.file_size for member in members), limits)
    if any(member.flag_bits & 1 for member in members):
        raise Unreadable("The zip file has a password. Make it again without one.")
    # `zipfile` unpacks the other methods without a bound on the memory that one read takes.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise Unreadable("The zip file uses an unusual compression method. Make it again with deflate.")
    return archive


@contextmanager
def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with _refuse_if_damaged("zip"):
        try:
            stream = archive.open(member)
        except (NotImplementedError, ValueError, OSError, OverflowError) as error:
            raise zipfile.BadZipFile from error
        with stream:
            yield stream


def files_in(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The members by name, without folders and the files that operating systems add."""
    files = {}
    for member in archive.infolist():
        name = _name_of(member).replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        if (
            parts
            and not name.endswith("/")
            and not any(p[0] == "." or p.lower() in _SYSTEM_FILES for p in parts)
        ):
            files["/".join(parts)] = member
    return files


def _name_of(member: zipfile.ZipInfo) -> str:
    """A member's name. macOS and Info-ZIP write UTF-8 without the flag that says so."""
    try:
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def _declared_members(stream: IO[bytes]) -> int:
    """The count in a zip64 end record, which `zipfile` does not show before it has listed every member."""
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - _END_RECORDS))
    tail = stream.read()
    at = tail.rfind(b"PK\x06\x06")
    is_record = at >= 0 and tail[at + 56 : at + 60] == b"PK\x06\x07"
    return int.from_bytes(tail[at + 32 : at + 40], "little") if is_record else 0
