"""Which queue a job is put on: real DBOS queues that nobody listens to, and a clock that the test turns."""

import contextlib
from types import SimpleNamespace

import pytest
from dbos import DBOS, SetWorkflowID

from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.settings import Settings
from modelkiln.models.jobs.plan import Plan
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.store import Store
from modelkiln.training.worker import heartbeat, queue
from modelkiln.training.worker.queue import ANYWHERE, ON_CUDA, WORKFLOW_VERSION, Dispatcher

TIMEOUT = 30


@pytest.fixture(scope="module")
def workflow(tmp_path_factory):
    @DBOS.workflow(name="train")
    def train(job_id):
        raise AssertionError

    url = f"sqlite:///{tmp_path_factory.mktemp('queue')}/queue.sqlite"
    DBOS(config={"name": "test", "system_database_url": url, "application_version": WORKFLOW_VERSION})
    DBOS.listen_queues([])
    DBOS.launch()
    yield train
    DBOS.destroy(destroy_registry=True)


class Deployment:
    """A store, and one worker without a GPU."""

    def __init__(self, store, workflow, folder):
        self.store, self.workflow, self.folder, self.now = store, workflow, folder, 0
        self.restart()

    def restart(self):
        self.heart = heartbeat.Heartbeat(self.store.workers, "cpu", TIMEOUT)
        self.dispatcher = Dispatcher(
            self.store, {"train": self.workflow, "score": self.workflow}, 3, cuda=False
        )

    def submit(self, model, device):
        (file := self.folder / "data").write_bytes(b"data")
        return self.store.jobs.add(
            Recipe(model=model, device=device), Plan.model_construct(warnings=[]), file, None
        ).id

    def queues(self, after=0):
        self.heart.beat()
        self.now += after
        self.heart.beat()
        self.dispatcher.reconcile()
        return {each.workflow_id: each.queue_name for each in DBOS.list_workflows()}

    def stage(self, job):
        return self.store.jobs.get(job).progress.stage


@pytest.fixture
def deployment(workflow, tmp_path, monkeypatch):
    with contextlib.closing(Store(Settings(data_dir=tmp_path))) as store:
        found = Deployment(store, workflow, tmp_path)
        monkeypatch.setattr(heartbeat, "time", SimpleNamespace(monotonic=lambda: found.now))
        yield found


@pytest.mark.parametrize("leaves", ["in order", "in silence"])
def test_jobs_for_cuda_wait_for_a_restart_but_not_for_ever(deployment, leaves):
    workers = deployment.store.workers
    workers.beat("gpu", cuda=True)
    before, plain = deployment.submit("a", "cuda"), deployment.submit("b", "auto")
    assert deployment.queues() == {before: ON_CUDA, plain: ANYWHERE}
    if leaves == "in order":
        workers.mark_gone("gpu")
    deployment.restart()
    deployment.queues(after=2 * TIMEOUT)
    during = deployment.submit("c", "cuda")
    assert deployment.queues() == {before: ON_CUDA, during: ON_CUDA, plain: ANYWHERE}
    assert deployment.stage(during) == "waiting for a worker with CUDA to come back"
    workers.beat("gpu", cuda=True)
    assert deployment.queues(after=9 * TIMEOUT)[before] == ON_CUDA
    assert deployment.queues(after=2 * TIMEOUT) == dict.fromkeys([before, during, plain], ANYWHERE)


def test_a_models_jobs_keep_their_order_across_the_queues(deployment):
    deployment.store.workers.beat("gpu", cuda=True)
    first, second = deployment.submit("a", "cuda"), deployment.submit("a", "cpu")
    assert deployment.queues() == {first: ON_CUDA}
    deployment.store.jobs.cancel(first)
    assert deployment.queues() == {second: ANYWHERE}
    deployment.store.jobs.cancel(second)
    assert deployment.queues() == {}


def test_a_workflow_of_an_earlier_release_is_replaced(deployment):
    job = deployment.submit("a", "cpu")
    with SetWorkflowID(f"{job}/0"):
        DBOS.retrieve_queue(ANYWHERE).enqueue(deployment.workflow, job, 0)
    assert deployment.queues() == {job: ANYWHERE}


def test_a_workflow_of_another_version_under_the_jobs_own_id_is_replaced(deployment, monkeypatch):
    job = deployment.submit("a", "cpu")
    deployment.queues()
    monkeypatch.setattr(queue, "WORKFLOW_VERSION", "later")
    assert deployment.queues() == {}
    assert deployment.queues() == {job: ANYWHERE}


def test_a_job_whose_plan_cannot_be_read_fails_and_frees_its_model(deployment):
    jobs, first, second = deployment.store.jobs, deployment.submit("a", "cpu"), deployment.submit("a", "cpu")
    assert jobs.claim(first) is None  # `submit` stores a plan without its fields
    assert "Send it again" in jobs.get(first).error.detail
    assert deployment.queues() == {second: ANYWHERE}


def test_a_worker_that_cannot_start_refuses_jobs_only_while_no_other_works(deployment):
    workers, job = deployment.store.workers, deployment.submit("a", "cpu")
    assert deployment.stage(job) == "waiting for a worker: none is running"
    workers.beat("broken", cuda=False, fault="No right.")
    assert deployment.stage(job) == "waiting for a worker, and none can start. No right."
    with pytest.raises(Unavailable, match="No right"):
        workers.check()
    deployment.queues()
    workers.check()
    assert deployment.stage(job) == "waiting for a worker to take it"


def test_a_search_that_has_only_its_trials_left_gets_a_new_workflow(deployment):
    job = deployment.submit("a", "cpu")
    with SetWorkflowID(trial := queue.child_workflow_id(job, "a.trial")):
        DBOS.retrieve_queue(queue.TRIALS).enqueue(deployment.workflow, job)
    assert deployment.queues() == {job: ANYWHERE, trial: queue.TRIALS}


def test_an_idle_worker_wakes_only_the_queues_that_may_have_work(deployment, monkeypatch):
    def woken():
        monkeypatch.setattr(DBOS, "wake_queue", (names := set()).add)
        deployment.dispatcher.dispatch(idle=True)
        return names

    assert not woken()
    job = deployment.submit("a", "cpu")
    assert woken() == {ANYWHERE}
    with SetWorkflowID(queue.child_workflow_id(job, "a.trial")):
        DBOS.retrieve_queue(queue.TRIALS).enqueue(deployment.workflow, job)
    deployment.dispatcher.reconcile()
    assert woken() == {ANYWHERE, queue.TRIALS}
    deployment.store.jobs.cancel(job)
    assert not woken()


def test_a_jobs_child_workflows_last_as_long_as_it_does(deployment):
    job = deployment.submit("a", "cpu")
    with SetWorkflowID(part := queue.child_workflow_id(job, 0)):
        DBOS.retrieve_queue(queue.PARTS).enqueue(deployment.workflow, job, 0)
    assert deployment.queues() == {part: queue.PARTS}
    deployment.store.jobs.cancel(job)
    assert deployment.queues() == {}
