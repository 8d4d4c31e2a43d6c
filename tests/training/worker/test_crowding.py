"""Jobs that compete for a worker's memory, its places and its GPU."""

import numpy as np
import pytest

from support.service import ENDLESS, LINE, Service, eventually, fitting, npy, ok, reach, refused, with_hooks

HOOKS = """
import functools, os, time
from pathlib import Path
from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.outage import Outage
from modelkiln.models.inference.scorer import Cost, Scorer
from modelkiln.training.core import monitor
from modelkiln.training.fitting import devices
from modelkiln.training.worker import limits, score_attempts

folder, run, measure = Path(__file__).parent, Scorer.run, Scorer._measure
ballast = functools.cache(lambda: b"x" * 2**29)

# Every iterative fit ignores its `time_limit`, and takes half a GiB unless the file `small` exists.
limits.MIN_GRACE_SECONDS = 0.2
monitor.Monitor.out_of_time = lambda self: not ((folder / "small").exists() or ballast())

# The model `heavy` is said to take 15 seconds for a row. It holds half a GiB until the file `go` exists.
def noting_run(self, requests, output_set):
    (folder / "ran_in").write_text(str(os.getpid()))
    while self.version.model == "heavy" and not (folder / "go").exists() and ballast():
        time.sleep(0.05)
    return run(self, requests, output_set)

Scorer.run = noting_run
Scorer._measure = lambda self, asked: Cost(0, 15) if self.version.model == "heavy" else measure(self, asked)

# A part cannot fetch its files while the file `away` exists.
def failing_fetch(self, into, fetch=score_attempts.PartAttempt._fetch):
    (folder / f"fetched-{self._claim.job_id}-{time.time_ns()}").touch()
    if (folder / "away").exists():
        raise Outage("The bucket is away.", "a test")
    return fetch(self, into)

score_attempts.PartAttempt._fetch = failing_fetch
score_attempts.PartAttempt.memory_wait_seconds = 1

# The CPU stands in for a GPU, which is full while the file `full` exists.
def on_device(device, monitor, train, *, networks):
    if device == "cuda" and (folder / "full").exists():
        raise Unavailable("The GPU failed during the fit: CUDA out of memory.", code="gpu_failed")
    return train("cpu")

devices.on_device = on_device
Scorer.on_gpu = property(lambda self: self.version.model == "on-gpu")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("crowding")


@pytest.fixture(scope="module")
def own(folder):
    (folder / "sitecustomize.py").write_text(HOOKS)
    service = Service(folder, fit_memory_bytes=1150 * 2**20)
    service.settings |= with_hooks(folder)
    with service:
        yield service


def start(service, **fields):
    return ok(service.submit(wait=0, **fields), 202)


def score(service, model):
    return ok(service.http.post("/score", files={"file": b"x\n1\n2\n"}, data={"model": model}), 202)


def cancel(service, job):
    assert ok(service.http.post(f"/jobs/{job['id']}/cancel"))["status"] == "cancelled"


def await_stage(service, job, start):
    eventually(lambda: reach(service, job, "running")["progress"]["stage"].startswith(start))


def for_memory(job):
    return f"waiting for the memory of the jobs: {job['id']}"


def test_fits_take_turns_at_the_memory(own):
    first, second = fitting(own, start(own, **ENDLESS)), start(own, **ENDLESS)
    await_stage(own, second, for_memory(first))
    assert own.train(**LINE)["version"] == 1  # a small job still finds room
    cancel(own, first)
    cancel(own, fitting(own, second))


def test_a_fit_that_ignores_its_time_limit_is_ended(own):
    late = refused(own.submit(time_limit=0.1, **ENDLESS), 422, "could not stop at its `time_limit`")
    assert late["code"] == "out_of_time"


def test_parts_that_wait_for_a_fits_memory_let_a_small_job_pass(own, folder):
    light, _ = own.train(**LINE)["model"], own.train(model="heavy", **LINE)
    fit, heavy = fitting(own, start(own, **ENDLESS)), score(own, "heavy")
    await_stage(own, heavy, for_memory(fit))
    eventually(lambda: {line.get("part") for line in own.lines() if line.get("job") == heavy["id"]} >= {0, 1})
    reach(own, score(own, light), "succeeded")

    def turns_without_a_start():
        turns = sum(line.get("outcome") == "gave_way" for line in own.lines())
        return turns - len(list(folder.glob(f"fetched-{heavy['id']}-*")))

    eventually(lambda: turns_without_a_start() >= 3)  # once a part's size is known
    (folder / "go").touch()
    cancel(own, fit)
    reach(own, heavy, "succeeded")
    _, *answers = own.http.get(f"/jobs/{heavy['id']}/result").text.split()
    assert list(map(float, answers)) == pytest.approx([2, 4])


@pytest.fixture
def small_fit(own, folder):
    (folder / "small").touch()
    fit = start(own, **ENDLESS)
    yield fitting(own, fit)
    cancel(own, fit)
    (folder / "small").unlink()


def test_parts_that_do_not_fit_together_take_turns_beside_a_long_small_fit(own, folder, small_fit):
    own.train(model="heavy", **LINE)
    (folder / "go").unlink(missing_ok=True)
    heavy = score(own, "heavy")
    await_stage(own, heavy, for_memory(small_fit))
    (folder / "go").touch()
    reach(own, heavy, "succeeded")


def test_a_part_that_has_waited_for_the_store_says_that_it_is_scoring(own, folder):
    own.train(model="heavy", **LINE)
    (folder / "go").unlink(missing_ok=True)
    (folder / "away").touch()
    job = ok(own.http.post("/score", files={"file": b"x\n1\n"}, data={"model": "heavy"}), 202)
    await_stage(own, job, "waiting for the store")
    (folder / "away").unlink()
    await_stage(own, job, "scoring")
    (folder / "go").touch()
    reach(own, job, "succeeded")


def test_a_fit_that_finds_the_gpu_full_waits_for_older_jobs_and_fails_only_alone(own, folder):
    (full := folder / "full").touch()
    assert refused(own.submit(device="cuda", **LINE), 503)["code"] == "gpu_failed"
    older, crowded = fitting(own, start(own, **ENDLESS)), start(own, device="cuda", **LINE)
    await_stage(own, crowded, for_memory(older))
    full.unlink()
    cancel(own, older)
    assert reach(own, crowded, "succeeded")["version"] == 1


@pytest.mark.parametrize(("model", "in_server"), [("on-gpu", True), ("on-cpu", False)])
def test_a_large_request_runs_in_the_process_that_holds_the_gpus_session(own, folder, model, in_server):
    own.train(model=model, **LINE)
    body, media = npy(np.ones((300_000, 1))), "application/x-npy"
    headers = {"Content-Type": media, "Accept": media}
    own.http.post(f"/predict?model={model}", content=body, headers=headers).raise_for_status()
    assert (int((folder / "ran_in").read_text()) == own.process.pid) == in_server
