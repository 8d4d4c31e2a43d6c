"""The folder that holds the encoders' files, and fetching those that it lacks from Hugging Face."""

import asyncio
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Self

from filelock import FileLock
from pydantic import BaseModel

from modelkiln.models.common.errors import Unavailable, quote
from modelkiln.models.common.settings import Settings
from modelkiln.models.pretrained.listing import EncoderEntry, listed_encoders

FOLDER = "encoders"
"""In the data folder, unless the `encoder_dir` setting names another."""
FETCHING, ENCODING = "fetching the encoder", "encoding"
"""Stages of a job."""
SILENT_SECONDS = 8
"""How long the hub may send nothing, before a download or within it."""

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
        with staging.open("wb") as file:
            asyncio.run(_download(entry, path.name, file, progress))
        if not _has_hash(staging, sha256):
            raise EncoderUnavailable(
                entry.name, f"the {path.name} that came has another hash than the list gives"
            )
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


async def _download(entry: EncoderEntry, name: str, file: BinaryIO, progress: Progress) -> None:
    """Copy one of an encoder's files from the hub, and give up as soon as that falls silent.

    `hf_hub_download` would retry for minutes. A client that is not asynchronous would wait for each of a
    host's addresses in turn, behind a firewall that drops packets.
    """
    import huggingface_hub as hub

    async def copy(revision: str) -> None:
        url = hub.hf_hub_url(entry.repository, name, revision=revision)
        async with (
            hub.get_async_session() as client,
            client.stream("GET", url, timeout=SILENT_SECONDS) as reply,
        ):
            hub.hf_raise_for_status(reply)
            size = int(reply.headers.get("content-length", 0))
            async for chunk in reply.aiter_bytes():
                file.write(chunk)
                progress(reply.num_bytes_downloaded / size if size else 0, FETCHING)

    try:
        try:
            await copy(entry.revision)
        except hub.errors.HfHubHTTPError:
            await copy("main")  # a mirror may keep nothing else. The hash settles whether it is the same.
    except Exception as error:  # the client's errors share no narrower base
        # Its own message may hold the address of the operator's mirror or proxy.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = getattr(error, "strerror", None) or (f"status {status}" if status else type(error).__name__)
        raise EncoderUnavailable(entry.name, f"fetching {name} from Hugging Face failed ({cause})") from error
