"""An attempt at a job: fetch its data, watch a child process fit it, and publish the result.

An outage of the store neither fails a job nor costs it an attempt: the fit goes on, and the rest waits.
"""

import contextlib
import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import orjson
import psutil

from modelkiln.models.common.errors import Conflict, KilnError, Unavailable
from modelkiln.models.common.logs import ACTOR
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.watchdog import watch
from modelkiln.models.jobs.job import JobError, Progress
from modelkiln.models.store import Store
from modelkiln.models.store.blobs import DAMAGED, sha256_of
from modelkiln.models.store.outage import Outage, retry_on_outage
from modelkiln.models.store.records.jobs import Claim
from modelkiln.training.core.job_spec import (
    ARTIFACT_FILES,
    OUTCOME_FILE,
    JobSpec,
    LiveVersion,
    LocalDataset,
    Outcome,
)
from modelkiln.training.worker.forking import exit_status, forked
from modelkiln.training.worker.limits import GracePeriod, MemoryBudget, Preempted, wall_clock_limit

MAX_ATTEMPTS = 10
WATCH_SECONDS = 0.1

Result = TypeVar("Result")

log = logging.getLogger("modelkiln")


class FitDied(Exception):
    """The fit's process ended without an outcome. DBOS makes another attempt."""

    def __init__(self, status: int) -> None:
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with the status {status}"
        super().__init__(f"the process of its fit ended {how}")


def _too_many_attempts(cause: str) -> Unavailable:
    return Unavailable(
        f"The job was given up after {MAX_ATTEMPTS} attempts. In the last, {cause}. It may need more memory "
        "than the machine has.",
        code="too_many_attempts",
    )


class Attempt:
    """One claim's work on its job."""

    def __init__(self, claim: Claim, store: Store, settings: Settings, memory: MemoryBudget) -> None:
        self._claim, self._store, self._settings, self._memory = claim, store, settings, memory

    def run(self) -> None:
        """Run the job until it has ended or has moved to another worker, or raise `FitDied`."""
        claim = self._claim
        ACTOR.set(claim.actor)
        about = {"job": claim.job_id, "model": claim.recipe.model, "attempt": claim.counted_attempts}
        log.info("A job started.", extra=about)
        try:
            if claim.counted_attempts > MAX_ATTEMPTS:
                raise _too_many_attempts("the worker that ran it died")
            ending = self._fit_and_publish()
        except FitDied as death:
            log.warning("A fit died.", extra=about | {"cause": str(death)})
            if claim.counted_attempts < MAX_ATTEMPTS:
                raise
            ending = self._fail(JobError.of(_too_many_attempts(str(death))))
        except KilnError as error:
            ending = self._fail(JobError.of(error))
        log.info("A job ended.", extra=about | {"outcome": ending})

    def _fit_and_publish(self) -> str:
        """Return `succeeded`, or the code of the job's error."""
        claim, store = self._claim, self._store
        with contextlib.ExitStack() as stack:
            folder = self._retry(lambda: stack.enter_context(store.scratch.folder()))
            outcome = self._fit_within_budget(self._retry(lambda: self._fetch(folder)))
            details: dict[str, Any] = {
                "warnings": claim.plan.warnings + outcome.warnings,
                "history": outcome.history,
            }
            if outcome.error:
                return self._fail(outcome.error, **details)

            def publish() -> None:
                assert outcome.manifest is not None
                store.check()  # else each try would leave its files behind
                files = [folder / name for name in ARTIFACT_FILES]
                store.publish(claim, outcome.manifest, files, outcome.comparison, **details)

            self._retry(publish)
        return "succeeded"

    def _fetch(self, folder: Path) -> JobSpec:
        """Download all that the fit needs, since its process never opens the store."""
        claim = self._claim

        def download(key: str) -> Path:
            self._store.blobs.download(key, folder / key)
            return folder / key

        def dataset(key: str) -> LocalDataset:
            return LocalDataset(path=download(key), sha256=sha256_of(key))

        live = None
        if version := self._store.registry.live(claim.recipe.model):
            live, files = LiveVersion(number=version.number, manifest=version.manifest), version.files
            if claim.recipe.promote in ("unless_worse", "if_better") and claim.plan.metric:
                try:
                    live.seen = download(files.seen_blob) if files.seen_blob else None
                    live.onnx = download(files.onnx_blob)
                except Unavailable as error:  # a damaged version must not keep its replacement from training
                    if error.code != DAMAGED:
                        raise
        return JobSpec(
            recipe=claim.recipe,
            plan=claim.plan,
            dataset=dataset(claim.dataset_blob),
            test_dataset=dataset(claim.test_blob) if claim.test_blob else None,
            live=live,
            threads=thread_count(self._settings),
            folder=folder,
        )

    def _fit_within_budget(self, spec: JobSpec) -> Outcome:
        """Fit beside the worker's other jobs or, if memory runs out there, after the older ones."""
        job_id = self._claim.job_id
        with self._memory.register(job_id):
            while True:
                is_oldest = not self._memory.older_than(job_id)
                with contextlib.suppress(Preempted):
                    outcome = self._fit(spec)
                    # The budget does not cover a GPU's memory, of which only the fit itself can tell.
                    crowded_out = outcome.error and outcome.error.code in ("out_of_memory", "gpu_failed")
                    if is_oldest or not crowded_out:
                        return outcome
                self._wait_for_older_jobs()

    def _wait_for_older_jobs(self) -> None:
        reported: list[str] = []
        while older := self._memory.older_than(self._claim.job_id):
            stage = f"waiting for the memory of the jobs: {', '.join(older)}"
            self._check_in(None if older == reported else {"fraction": 0, "stage": stage})
            reported = older
            time.sleep(WATCH_SECONDS)

    def _fit(self, spec: JobSpec) -> Outcome:
        """Fit in a child process, and pass on its progress."""
        # `auto` keeps to its limit by choosing what to fit, and promises a model however small the limit is.
        grace = GracePeriod(None if spec.recipe.algorithm == "auto" else spec.recipe.time_limit)
        stage = "preparing"

        def check(process: psutil.Process) -> None:
            nonlocal stage
            progress = None
            with contextlib.suppress(EOFError, OSError):  # the child has just ended, maybe in mid-message
                while reports.poll():
                    progress = orjson.loads(reports.recv_bytes())
                    stage = progress["stage"]
            self._memory.check(self._claim.job_id, process)
            cpu = process.cpu_times()
            grace.check(stage, cpu.user + cpu.system)
            self._check_in(progress)

        memory, seconds = self._memory.limit(), wall_clock_limit(self._settings.fit_seconds)
        with forked("run", spec.model_dump_json()) as (child, reports):
            watch(child, memory=memory, seconds=seconds, interval=WATCH_SECONDS, also_check=check)
        if status := exit_status(child):
            raise FitDied(status)
        return Outcome.model_validate_json((spec.folder / OUTCOME_FILE).read_bytes())

    def _fail(self, error: JobError, **details: object) -> str:
        """Fail the job, unless the claim is void, and return the error's code."""
        retry_on_outage(lambda: self._store.jobs.fail(self._claim, error, **details))
        return error.code

    def _retry(self, call: Callable[[], Result]) -> Result:
        """Repeat a call through an outage, for as long as the job is ours."""
        progress = {"fraction": 0, "stage": "waiting for the store"}
        return retry_on_outage(call, lambda: self._check_in(progress))

    def _check_in(self, progress: dict[str, Any] | None) -> None:
        """Raise if the claim is void, and else save the progress."""
        jobs = self._store.jobs
        with contextlib.suppress(Outage):
            if not jobs.is_current(self._claim):
                raise Conflict("The job was cancelled, or has moved to another worker.", code="taken_away")
            if progress:
                history = progress.get("history", [])
                jobs.save_progress(self._claim, Progress.model_validate(progress), history)
