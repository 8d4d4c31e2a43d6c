"""Keeps DBOS's queues in step with the jobs. Every worker does so, and any step is harmless when repeated.

The server only writes a job's row, so accepting a job is one transaction. When a job is the oldest unfinished
one of its model, it becomes a workflow under its own id. A queue's partitions would keep that order only
within one queue, and a model's jobs may be in both.
"""

import math
import time
from collections.abc import Callable

from dbos import DBOS, SetWorkflowID

from modelkiln.models.store import Store

POLL_SECONDS, RECONCILE_SECONDS = 0.1, 1
MAX_DELETED_AT_ONCE = 500
ANYWHERE, ON_CUDA = "training", "training-cuda"
# DBOS runs only workflows of its own application version. Change this with the workflow's steps or arguments.
WORKFLOW_VERSION = "2"


def queue_names(*, cuda: bool) -> list[str]:
    """The queues from which a worker takes jobs."""
    return [ANYWHERE, ON_CUDA] if cuda else [ANYWHERE]


class Dispatcher:
    """Turns due jobs into workflows, moves those of a worker that has gone, and deletes the rest."""

    def __init__(
        self, store: Store, workflow: Callable[[str], None], concurrent_jobs: int, *, cuda: bool
    ) -> None:
        self._store, self._workflow, self._cuda = store, workflow, cuda
        self._queues = {
            ANYWHERE: DBOS.register_queue(ANYWHERE, worker_concurrency=concurrent_jobs),
            ON_CUDA: DBOS.register_queue(ON_CUDA, worker_concurrency=1),
        }
        self._due: list[str] = []
        self._reconcile_at = -math.inf

    def dispatch(self, *, idle: bool) -> None:
        """Reconcile when the due jobs have changed, and once a second while there is any job or workflow.

        DBOS looks for work once a second. An idle worker makes it look at once, and so usually gets a job
        before a busy one does.
        """
        due = self._store.jobs.due()
        if due != self._due or time.monotonic() > self._reconcile_at:
            self.reconcile()
        self._due = due
        if idle and due:
            for queue in queue_names(cuda=self._cuda):
                DBOS.wake_queue(queue)

    def reconcile(self) -> None:
        """Give each due job a workflow that some worker will run, and delete all other workflows."""
        # Read in this order, a listed workflow's job and worker are among those that are read after it.
        workflows = DBOS.list_workflows(load_input=False, load_output=False)
        due, workers = self._store.jobs.due(), self._store.workers.all()
        working = {name for name, worker in workers.items() if worker.working}
        cuda_is_known = any(worker.cuda for worker in workers.values())

        def queue_for(job_id: str) -> str:
            """Where no worker has CUDA or had it lately, any takes the job and fails it with the cause."""
            return ON_CUDA if cuda_is_known and self._store.jobs.needs_cuda(job_id) else ANYWHERE

        obsolete = []
        for workflow in workflows:
            job_id = workflow.workflow_id
            runnable = workflow.app_version == WORKFLOW_VERSION and workflow.status in ("ENQUEUED", "PENDING")
            if runnable and workflow.status == "PENDING" and workflow.executor_id in working:
                continue
            if not runnable or job_id not in due:
                obsolete.append(job_id)
            elif workflow.status == "PENDING" or (workflow.queue_name == ON_CUDA and not cuda_is_known):
                self._store.jobs.requeue(job_id)
                DBOS.resume_workflow(job_id, queue_name=queue_for(job_id))
        listed = {workflow.workflow_id for workflow in workflows}
        for job_id in due:
            if job_id not in listed:
                self._enqueue(job_id, queue_for(job_id))
        if obsolete:
            DBOS.delete_workflows(obsolete[:MAX_DELETED_AT_ONCE])
        self._reconcile_at = time.monotonic() + RECONCILE_SECONDS if workflows or due else math.inf

    def _enqueue(self, job_id: str, queue: str) -> None:
        with SetWorkflowID(job_id):
            self._queues[queue].enqueue(self._workflow, job_id)
