"""Any text file as UTF-8 with Unix line ends, so that the readers need know no other."""

import codecs
import io
import re
import tempfile
from contextlib import ExitStack
from typing import IO

import chardet

from modelkiln.models.common.errors import Invalid, Notice, TooLarge, Unreadable, quote
from modelkiln.models.common.settings import MIB
from modelkiln.models.data.raw.table import ReadContext

LONGEST_LINE = 16 * MIB
_CHUNK = MIB // 4
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Each further code page costs Western files: chardet then takes `£5` for Polish or Russian, `Größe` for
# Chinese and `°C` for Mac Roman. chardetng makes the same trade, and reads no UTF-16.
_CODE_PAGES = ["cp1252", "cp1254", "cp949"]
_WORD_BEYOND_ASCII = re.compile(r"\w{0,20}[^\0-\x7f][^\s,;|\"]{0,20}")
_OTHER_ENCODINGS = "cp1250 (Central European), cp1251 (Cyrillic), cp1254 (Turkish), gbk, cp932 or mac_roman"
_NOT_TEXT = (
    "The file is in no format that can be read. Send CSV or other delimited text, a spreadsheet, Parquet, "
    "JSON, LIBSVM, npy, npz, IDX or a zip of pictures. If it is text, name its `encoding` or remove its NULs."
)


def scratch_file(stack: ExitStack) -> IO[bytes]:
    """A temporary file with no name, so that nothing is left behind however the process ends."""
    return stack.enter_context(tempfile.SpooledTemporaryFile(4 * MIB))


def find_encoding(stream: IO[bytes], context: ReadContext) -> tuple[str, list[Notice]]:
    """The file's encoding, with a warning if it is a guess."""
    if named := context.options.encoding:
        return named, []
    # A few rows to score show less than the training file did, so its code page holds.
    trained = context.trained.options.encoding or context.trained.code_page
    pages = [trained] if trained else _CODE_PAGES
    chunks = iter(lambda: stream.read(_CHUNK), b"")
    sample = next((chunk for chunk in chunks if b"\0" in chunk or not chunk.isascii()), b"")
    sample += stream.read(1024)
    found = chardet.detect(
        sample, max_bytes=2 * _CHUNK, include_encodings=_UNICODE + pages, no_match_encoding=pages[0]
    )
    encoding = codecs.lookup(found["encoding"] or "utf-8").name
    word = encoding not in _UNICODE and _WORD_BEYOND_ASCII.search(sample.decode(encoding, "replace"))
    if not word:
        return encoding, []
    message = (
        f"The file is not Unicode, and was read as {encoding}, which gives {quote(word[0])}. If that is "
        f"wrong, set `encoding`, for instance to {_OTHER_ENCODINGS}."
    )
    return encoding, [Notice(code="guessed_encoding", message=message)]


def as_utf8(stream: IO[bytes], encoding: str, stack: ExitStack) -> IO[bytes]:
    """The text as UTF-8 with no byte-order mark: the stream itself if it needs no change."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError):
        raise Invalid(f"`encoding` {quote(encoding)} is unknown. Use a name such as cp1251.") from None
    try:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig") and _is_plain_utf8(stream):
            stream.seek(0)
            stream.seek(3 if stream.read(3) == codecs.BOM_UTF8 else 0)
            return stream
        return _recoded(stream, encoding, scratch_file(stack))
    except UnicodeError:
        message = f"The file is not all {encoding} text. Set `encoding`, for instance to {_OTHER_ENCODINGS}."
        raise Unreadable(message, code="encoding") from None


def read_line(stream: IO[bytes]) -> bytes:
    line = stream.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise TooLarge(f"A line is over {len(line) // MIB} MiB long. Send a table with a row on each line.")
    return line


def _is_plain_utf8(stream: IO[bytes]) -> bool:
    stream.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")()
    while chunk := stream.read(_CHUNK):
        if chunk.endswith(b"\r"):
            chunk += stream.read(1)
        if b"\0" in chunk or (b"\r" in chunk and chunk.count(b"\r") != chunk.count(b"\r\n")):
            return False
        decoder.decode(chunk)
    decoder.decode(b"", final=True)
    return True


def _recoded(stream: IO[bytes], encoding: str, copy: IO[bytes]) -> IO[bytes]:
    stream.seek(0)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    while True:
        chunk = stream.read(_CHUNK)
        text = decoder.decode(chunk, final=not chunk)
        if "\0" in text:
            raise Unreadable(_NOT_TEXT, code="unknown_format")
        copy.write((text if copy.tell() else text.removeprefix("\ufeff")).encode())
        if not chunk:
            copy.seek(0)
            return copy
