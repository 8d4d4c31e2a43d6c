"""A search over several workers: the relay on the job's own worker, and the attempt at a trial on another.

The fit works through its trials from the first on, and the other workers from the last on. Nobody reserves
one, and the fit never waits: where they meet, it runs the trial too until the other's result arrives. So a
worker that is slow, busy or killed holds nothing up.
"""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.outage import Outage
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.jobs.job import JobError
from modelkiln.models.store import Store
from modelkiln.models.store.records.job_claims import TrialClaim
from modelkiln.training.core.job_spec import Ending
from modelkiln.training.core.search_folder import TRIAL_SUFFIX, Offer, SearchFolder, TrialSpec
from modelkiln.training.fitting.devices import TORCH_BACKEND
from modelkiln.training.worker.attempt import Attempt, ChildDied
from modelkiln.training.worker.forking import FIT_MODULE, preload
from modelkiln.training.worker.limits import MemoryBudget
from modelkiln.training.worker.queue import child_workflow_id

QUIET_SECONDS = 1
"""A search that ends sooner is worth neither storing nor sharing. A lone worker also stores no more often."""
STORED_AT_ONCE = 10
"""Between two looks at the fit, whose end would otherwise be noticed late."""

GiveAway = Callable[[list[Offer]], None]


class BackgroundFit:
    """Runs a job's attempts in a thread. DBOS lets only a workflow start children, and none of its steps."""

    def __init__(self, attempt: Callable[[GiveAway], object]) -> None:
        self._attempt, self._offers = attempt, SimpleQueue[list[Offer]]()
        self._running: Future[object] | None = None

    def next_offers(self) -> list[dict[str, Any]]:
        """Wait for trials to give away. Once the attempt has ended, return none or raise its error."""
        if not self._running:
            thread = ThreadPoolExecutor(1)
            self._running = thread.submit(self._attempt, self._offers.put)
            self._running.add_done_callback(lambda _: self._offers.put([]))
            thread.shutdown(wait=False)
        offers = self._offers.get()
        if not offers:
            ended, self._running = self._running, None
            ended.result()
        return [offer.model_dump(mode="json") for offer in offers]


class TrialRelay:
    """Keeps a fit's `SearchFolder` in step with the store, and gives its offers to the other workers."""

    def __init__(self, job_id: str, folder: Path, store: Store, give_away: GiveAway) -> None:
        """Fetch the trials that earlier attempts have finished."""
        self._job_id, self._store, self._give_away = job_id, store, give_away
        self._folder = SearchFolder(folder)
        self._stored: set[str] = set()
        self._given: set[str] = set()
        self._fetch()
        if self._other_workers():  # the fit looks only between folds, and its first may be long
            self._folder.invite_offers()
        self._quiet_until = time.monotonic() + QUIET_SECONDS

    def sync(self) -> None:
        """Fetch the others' trials, give away more, and store the fit's own. An outage only delays this."""
        if time.monotonic() < self._quiet_until:
            return
        with contextlib.suppress(Outage, OSError):
            self._fetch()
            finished = self._folder.finished_trials()
            if others := self._other_workers():
                self._folder.invite_offers()
                unfinished = [offer for offer in self._folder.offers() if offer.trial_file not in finished]
                self._give_away_last(unfinished, others)
            for name in sorted(finished - self._stored)[:STORED_AT_ONCE]:
                self._put(name)
            if not others and finished <= self._stored:
                self._quiet_until = time.monotonic() + QUIET_SECONDS

    def _other_workers(self) -> int:
        return max(sum(worker.working for worker in self._store.workers.all().values()) - 1, 0)

    def _give_away_last(self, offers: list[Offer], others: int) -> None:
        """Keep a trial in the queue for each other worker, and one more to spare it a wait."""
        new = [offer for offer in offers[::-1][: others + 1] if offer.trial_file not in self._given]
        for offer in new:
            self._put(offer.folds_file)
        self._given.update(offer.trial_file for offer in new)
        if new:
            self._give_away(new)

    def _fetch(self) -> None:
        for name, blob in self._store.search_files.blobs(self._job_id).items():
            if name not in self._stored and name.endswith(TRIAL_SUFFIX):
                # The fit runs a trial again if its file is damaged.
                with contextlib.suppress(Unavailable), self._folder.writing(name) as draft:
                    self._store.blobs.download(blob, draft)
            self._stored.add(name)

    def _put(self, name: str) -> None:
        if name not in self._stored:
            self._store.search_files.add(self._job_id, self._folder.path / name)
            self._stored.add(name)


class TrialAttempt(Attempt[TrialClaim]):
    """Runs one trial of a job that another worker has. If it fails, the trial is left to that worker."""

    subject, work, function = "job's trial", "trial", f"{FIT_MODULE}:run_trial"

    def __init__(
        self, claim: TrialClaim, store: Store, settings: Settings, memory: MemoryBudget, offer: Offer
    ) -> None:
        super().__init__(claim, store, settings, memory)
        self._offer, self._name = offer, child_workflow_id(claim.job_id, offer.trial_file)
        self._about["trial"] = offer.trial_file.removesuffix(TRIAL_SUFFIX)

    def hand_back(self) -> None:
        """Nothing is held."""

    def _check_in(self, progress: dict[str, Any] | None) -> None:
        super()._check_in(None)  # the job's progress is that of its fit

    def _fail(self, error: JobError, **details: object) -> str:
        return error.code

    def _work(self, folder: Path) -> str:
        job_id, offer, store, files = self._claim.job_id, self._offer, self._store, SearchFolder(folder).path
        if offer.is_network:
            preload(TORCH_BACKEND)
        if not (folds := self._retry(lambda: store.search_files.blobs(job_id)).get(offer.folds_file)):
            return "taken_away"
        self._retry(lambda: store.blobs.download(folds, files / offer.folds_file))
        spec = TrialSpec(offer=offer, threads=thread_count(self._settings), folder=folder)
        try:
            outcome = self._in_child(spec, folder, Ending)
        except ChildDied:
            return "died"
        if outcome.error:
            return outcome.error.code
        if not (files / offer.trial_file).exists():
            return "time_limit"
        self._retry(lambda: store.search_files.add(job_id, files / offer.trial_file))
        return "succeeded"
