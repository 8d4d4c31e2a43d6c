"""The files that a command reads and writes. `-` is standard input or output."""

import contextlib
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

STANDARD = Path("-")
OTHER_FORMATS = ".xlsx .xls .ods .parquet .npy .npz .gz .zip .jpg .jpeg .jsonl .png .tsv"
"""An output with such an ending has to be in that format, and must not quietly be CSV."""


@contextlib.contextmanager
def on_disk(paths: list[Path]) -> Iterator[list[Path]]:
    """Yield the paths as regular files. A pipe is copied, since it cannot be measured or read twice."""
    with tempfile.TemporaryDirectory(prefix="modelkiln-") as folder:
        yield [_regular(path, Path(folder, str(number))) for number, path in enumerate(paths)]


def _regular(path: Path, spare: Path) -> Path:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name its files, or zip it and name the zip.")
    if path != STANDARD and path.is_file():
        return path
    with spare.open("wb") as copy, sys.stdin.buffer if path == STANDARD else path.open("rb") as source:
        shutil.copyfileobj(source, copy)
    return spare


def is_terminal(output: Path | None) -> bool:
    return output in (None, STANDARD) and sys.stdout.isatty()


@contextlib.contextmanager
def written(output: Path | None) -> Iterator[IO[bytes]]:
    """Open the output. A file takes its name only once it is whole, so a failure keeps the old one."""
    if output is None or output == STANDARD:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif output.exists() and not output.is_file():
        with output.open("wb") as device:
            yield device
    else:
        target = output.resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "No such folder", str(output.parent))
        partial = target.with_name(f".modelkiln-{os.getpid()}.partial")
        try:
            with partial.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
