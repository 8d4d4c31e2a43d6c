"""The folder that holds the encoders' files, and fetching those that it lacks from Hugging Face."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from pydantic import BaseModel

from modelkiln.models.common.errors import Unavailable, quote
from modelkiln.models.common.settings import Settings
from modelkiln.models.pretrained.listing import EncoderEntry, listed_encoders

FOLDER = "encoders"
"""In the data folder, unless the `encoder_dir` setting names another."""
FETCHING, ENCODING = "fetching the encoder", "encoding"
"""Stages of a job."""
ANSWER_SECONDS = 8
"""How long the hub may take to say that it has a file."""

Progress = Callable[[float, str], None]
"""Takes how far a stage has come, and its name."""


class EncoderUnavailable(Unavailable):
    code = "encoder_unavailable"

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"The encoder {quote(name)} cannot be had: {cause}.")


class EncoderStore(BaseModel):
    """A worker's encoders. The files of each lie in a folder of its name."""

    entries: list[EncoderEntry] = []
    folder: Path = Path(FOLDER)
    fetches: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        fetches = settings.encoder_dir is None if settings.fetch_encoders is None else settings.fetch_encoders
        folder = settings.encoder_dir or settings.data_dir / FOLDER
        return cls(entries=listed_encoders(settings), folder=folder.absolute(), fetches=fetches)

    def file(self, entry: EncoderEntry, name: str, progress: Progress = lambda *_: None) -> Path:
        """One of an encoder's files, with the hash that the list gives. It is fetched if need be."""
        path, sha256 = self.folder / entry.name / name, dict[str, str](entry.files.items())[name]
        try:
            if _has_hash(path, sha256):
                return path
            if not self.fetches:
                state = "has another hash than the list gives" if path.exists() else "is missing"
                cure = "Its operator can run `modelkiln encoders fetch`"
                raise EncoderUnavailable(
                    entry.name, f"{name} {state}, and the worker may not fetch it. {cure}"
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_name(".lock")):
                if not _has_hash(path, sha256):  # another job may have fetched it meanwhile
                    _fetch(entry, path, sha256, progress)
        except OSError as error:
            raise EncoderUnavailable(entry.name, f"its folder cannot be used ({error.strerror})") from error
        return path


def _has_hash(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _fetch(entry: EncoderEntry, path: Path, sha256: str, progress: Progress) -> None:
    """Download a file beside its place, and move it there only if its hash is right."""
    staging = path.with_name(".incomplete")
    progress(0, FETCHING)
    try:
        fetched = _download(entry, path.name, staging, lambda fraction: progress(fraction, FETCHING))
        if not _has_hash(fetched, sha256):
            raise EncoderUnavailable(
                entry.name, f"the {path.name} that came has another hash than the list gives"
            )
        fetched.replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _download(entry: EncoderEntry, name: str, folder: Path, progress: Callable[[float], None]) -> Path:
    # The client reads these as it is imported. Its Xet transport would write to the home folder.
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1")
    import huggingface_hub as hub

    try:
        revision = _served_revision(entry, name)
        return Path(
            hub.hf_hub_download(
                entry.repository,
                name,
                revision=revision,
                local_dir=folder,
                token=False,
                tqdm_class=_progress_bar(progress),
            )
        )
    except Exception as error:  # the client's errors share no narrower base
        # Its own message may hold the address of the operator's mirror or proxy.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = getattr(error, "strerror", None) or (f"status {status}" if status else type(error).__name__)
        raise EncoderUnavailable(entry.name, f"fetching {name} from Hugging Face failed ({cause})") from error


def _served_revision(entry: EncoderEntry, name: str) -> str:
    """Ask whether the hub has the file, which fails in seconds where a download would retry for minutes.

    A mirror may keep only the main branch. The hash settles whether its file is the same.
    """
    import huggingface_hub as hub

    def ask(revision: str) -> str:
        url = hub.hf_hub_url(entry.repository, name, revision=revision)
        hub.get_hf_file_metadata(url, token=False, timeout=ANSWER_SECONDS)
        return revision

    try:
        return ask(entry.revision)
    except hub.errors.HfHubHTTPError:
        return ask("main")


def _progress_bar(progress: Callable[[float], None]) -> Any:
    """A class that the client takes for `tqdm`."""

    class Bar:
        def __init__(self, total: int | None = None, initial: int = 0, **_: object) -> None:
            self._total, self._done = total, initial

        def __enter__(self) -> Self:
            return self

        def __exit__(self, *_: object) -> None:
            pass

        def update(self, count: int) -> None:
            self._done += count
            progress(min(self._done / self._total, 1) if self._total else 0)

    return Bar
