"""Keeps DBOS's queues in step with the jobs. Every worker does so, and any step is harmless when repeated.

The server only writes a job's row, so accepting a job is one transaction. When a job is due, it becomes a
workflow under its own id. One that trains is due when it is the oldest unfinished one of its model: a queue's
partitions would keep that order only within one queue, and a model's jobs may be in both of theirs. One that
scores is due at once. A workflow starts a child for each part to score, or each trial that it gives away.
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID

from modelkiln.models.jobs.job import JobKind
from modelkiln.models.store import Store

POLL_SECONDS, RECONCILE_SECONDS = 0.1, 1
# Waking costs more than the look does, so a worker that has had no job for a while looks less often.
RESTING_AFTER_SECONDS, RESTING_POLL_SECONDS = 3, 0.4
MAX_DELETED_AT_ONCE = 500
ANYWHERE, ON_CUDA, READING, PARTS, TRIALS = "training", "training-cuda", "reading", "parts", "trials"
CHILD_QUEUES: dict[JobKind, str] = {"score": PARTS, "train": TRIALS}
ONLY_WHEN_WOKEN = 1e6
"""The seconds between DBOS's own looks for trials. Only an idle worker is to take one."""
CONCURRENT_PARTS = 2
"""Each runs its model on all cores, and one can do so while the other writes its answers."""
# DBOS runs only workflows of its own application version. Change this with the workflow's steps or arguments.
WORKFLOW_VERSION = "4"


def queue_names(*, cuda: bool) -> list[str]:
    """The queues from which a worker takes work."""
    return [ANYWHERE, READING, PARTS, TRIALS, *([ON_CUDA] if cuda else [])]


def child_workflow_id(job_id: str, child: int | str) -> str:
    return f"{job_id}#{child}"


def _job_of(workflow_id: str) -> str:
    return workflow_id.partition("#")[0]


def enqueue_parts(
    workflow: Callable[[str, int, int], None], job_id: str, numbers: list[int], turn: int = 0
) -> None:
    """Start a job's child workflows. Earlier parts come first, so a short job overtakes a long one.

    `turn` is how often these parts have given way. Each time moves them further back.
    """
    for number in numbers:
        workflow_id = child_workflow_id(job_id, f"{number}.{turn}")
        with SetWorkflowID(workflow_id), SetEnqueueOptions(priority=number + turn + 1):
            DBOS.enqueue_workflow(PARTS, workflow, job_id, number, turn)
    DBOS.wake_queue(PARTS)


def enqueue_trials(
    workflow: Callable[[str, dict[str, Any]], None], job_id: str, offers: list[dict[str, Any]]
) -> None:
    """Start a search's child workflows."""
    for offer in offers:
        with SetWorkflowID(child_workflow_id(job_id, offer["trial_file"])):
            DBOS.enqueue_workflow(TRIALS, workflow, job_id, offer)


class Dispatcher:
    """Turns due jobs into workflows, moves those of a worker that has gone, and deletes the rest."""

    def __init__(
        self,
        store: Store,
        workflows: Mapping[JobKind, Callable[[str], None]],
        concurrent_jobs: int,
        *,
        cuda: bool,
    ) -> None:
        self._store, self._workflows, self._cuda = store, workflows, cuda
        self._queues = {
            ANYWHERE: DBOS.register_queue(ANYWHERE, worker_concurrency=concurrent_jobs),
            ON_CUDA: DBOS.register_queue(ON_CUDA, worker_concurrency=1),
            READING: DBOS.register_queue(READING, worker_concurrency=concurrent_jobs),
            PARTS: DBOS.register_queue(PARTS, worker_concurrency=CONCURRENT_PARTS),
            TRIALS: DBOS.register_queue(TRIALS, worker_concurrency=1, polling_interval_sec=ONLY_WHEN_WOKEN),
        }
        self._due: dict[str, JobKind] = {}
        self._checksum: object = None
        self._reconcile_at, self._had_work_at = -math.inf, time.monotonic()
        self._filled_queues: set[str] = set()
        """Those in which a workflow was waiting at the last look."""
        self._shared_searches: set[str] = set()
        """The due jobs that have given trials away, and so may give more at any moment."""

    @property
    def has_work(self) -> bool:
        """Whether there was any job or workflow when `dispatch` last looked."""
        return self._reconcile_at < math.inf

    def seconds_to_next_look(self) -> float:
        resting = time.monotonic() > self._had_work_at + RESTING_AFTER_SECONDS
        return RESTING_POLL_SECONDS if resting else POLL_SECONDS

    def dispatch(self, *, idle: bool) -> None:
        """Reconcile when the jobs have changed, and once a second while there is any job or workflow.

        DBOS looks for work once a second. An idle worker makes it look at once where some waits, and so
        usually gets a job before a busy one does. Parts are short, so every worker looks for them at once.
        """
        checksum = self._store.jobs.checksum()
        if checksum is None or checksum != self._checksum or time.monotonic() > self._reconcile_at:
            self.reconcile()
        self._checksum = checksum
        if self.has_work:
            self._had_work_at = time.monotonic()
        if idle:
            for queue in self._filled_queues.intersection(queue_names(cuda=self._cuda)):
                DBOS.wake_queue(queue)
        if "score" in self._due.values():
            DBOS.wake_queue(PARTS)

    def reconcile(self) -> None:
        """Give each due job a workflow that some worker will run, and delete all that are ended or of no job.

        The store knows how far a job has come. So one that has lost its workflows goes on with a new one.
        """
        # Read in this order, a listed workflow's job and worker are among those that are read after it.
        workflows = DBOS.list_workflows(load_input=False, load_output=False)
        due, workers = self._store.jobs.due(), self._store.workers.all()
        working = {name for name, worker in workers.items() if worker.working}
        cuda_is_known = any(worker.cuda for worker in workers.values())

        def queue_for(job_id: str) -> str:
            """Where no worker has CUDA or had it lately, any takes the job and fails it with the cause."""
            if due[job_id] == "score":
                return READING
            return ON_CUDA if cuda_is_known and self._store.jobs.needs_cuda(job_id) else ANYWHERE

        waiting = (each for each in workflows if each.status == "ENQUEUED")
        filled = {str(each.queue_name) for each in waiting if _job_of(each.workflow_id) in due}
        obsolete = []
        for workflow in workflows:
            job_id = _job_of(workflow.workflow_id)
            runnable = workflow.app_version == WORKFLOW_VERSION and workflow.status in ("ENQUEUED", "PENDING")
            if runnable and workflow.status == "PENDING" and workflow.executor_id in working:
                continue
            if not runnable or job_id not in due:
                obsolete.append(workflow.workflow_id)
            elif workflow.workflow_id != job_id:
                if workflow.status == "PENDING":
                    DBOS.resume_workflow(workflow.workflow_id, queue_name=CHILD_QUEUES[due[job_id]])
            elif workflow.status == "PENDING" or (workflow.queue_name == ON_CUDA and not cuda_is_known):
                self._store.jobs.requeue(job_id)
                DBOS.resume_workflow(job_id, queue_name=queue_for(job_id))
                filled.add(queue_for(job_id))
        # A job that scores goes on by its parts alone, but a search needs its own workflow.
        listed = {_job_of(each.workflow_id) for each in workflows if each.queue_name != TRIALS}
        for job_id, kind in due.items():
            if job_id not in listed:
                self._enqueue(job_id, kind, queue_for(job_id))
                filled.add(queue_for(job_id))
        shared = {_job_of(each.workflow_id) for each in workflows if each.queue_name == TRIALS}
        self._due, self._shared_searches = due, (self._shared_searches | shared) & due.keys()
        self._filled_queues = filled | {TRIALS} if self._shared_searches else filled
        if obsolete:
            DBOS.delete_workflows(obsolete[:MAX_DELETED_AT_ONCE])
        self._reconcile_at = time.monotonic() + RECONCILE_SECONDS if workflows or due else math.inf

    def _enqueue(self, job_id: str, kind: JobKind, queue: str) -> None:
        with SetWorkflowID(job_id):
            self._queues[queue].enqueue(self._workflows[kind], job_id)
