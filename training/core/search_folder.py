"""The folder through which a search shares its trials. The fit never opens the store, nor waits for it.

The fit leaves its finished trials there, and the worker copies them to the store. The worker adds those that
other workers or an earlier attempt have finished.
"""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter


class Offer(BaseModel):
    """A trial that another worker may run."""

    trial_file: str
    """The name for its result."""
    folds_file: str
    """The file of the rows and the folds that it runs on."""
    candidate: dict[str, Any]
    is_network: bool
    most_threads: int
    until: float | None
    """Its deadline, in seconds since 1970. The search does not wait for it, so a wrong clock does no harm."""
    least_seconds: float
    share: float


class TrialSpec(BaseModel):
    """All that the process which runs an offered trial needs to know."""

    offer: Offer
    threads: int
    folder: Path


TRIAL_SUFFIX, FOLDS_SUFFIX = ".trial", ".folds"
_OFFERS = TypeAdapter(list[Offer])


class SearchFolder:
    """The files of one search. Each appears whole, or not at all."""

    def __init__(self, job_folder: Path) -> None:
        self.path = job_folder / "search"
        self.path.mkdir(exist_ok=True)
        self._offers, self._invitation = self.path / "offers.json", self.path / "offers-wanted"

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a path to write to, which then gets this name."""
        draft = self.path / f"draft-{threading.get_native_id()}"
        draft.unlink(missing_ok=True)
        yield draft
        draft.replace(self.path / name)

    def finished_trials(self) -> set[str]:
        return {file.name for file in self.path.iterdir() if file.suffix == TRIAL_SUFFIX}

    def invite_offers(self) -> None:
        """Tell the fit that there are other workers. Until then, it spends nothing on them."""
        self._invitation.touch()

    @property
    def wants_offers(self) -> bool:
        return self._invitation.exists()

    def offer(self, offers: list[Offer]) -> None:
        """Replace the offers by these, which the fit itself works through from the first on."""
        with self.writing(self._offers.name) as draft:
            draft.write_bytes(_OFFERS.dump_json(offers))

    def offers(self) -> list[Offer]:
        return _OFFERS.validate_json(self._offers.read_bytes()) if self._offers.exists() else []
