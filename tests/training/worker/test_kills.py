"""`kill -9` at each step of a job."""

from pathlib import Path

import httpx
import pytest

import support
from support.service import LINE, Service, eventually, ok, reach, with_hooks, workflows

STORE = "modelkiln.models.store"
SERVER_STEPS = {
    "its data is stored": f"{STORE}.blobs.Blobs.put",
    "its row is not yet committed": f"{STORE}.records.jobs.record",
    "it is committed but not answered": f"{STORE}.records.jobs.Jobs.add",
}
WORKER_STEPS = {
    "it is queued": "modelkiln.training.worker.queue.Dispatcher._enqueue",
    "it is claimed": f"{STORE}.records.jobs.Jobs.claim",
    "the fit is running": "modelkiln.training.core.monitor.Monitor.progress",
    "the fit has written one of its files": "pathlib.Path.write_bytes",
    "one file is stored": f"{STORE}.blobs.Blobs.put",
    "its version is not yet committed": f"{STORE}.add_version",
    "it is published, but DBOS does not know": f"{STORE}.Store.publish",
}
PART_IS_STORED = f"{STORE}.records.job_parts.JobParts.complete"


@pytest.fixture(scope="module")
def wired(tmp_path_factory):
    service = Service(folder := tmp_path_factory.mktemp("kills"), score_part_rows=2)
    service.armed, laid = folder / "armed", folder / "laid"
    service.armed.mkdir()
    laid.mkdir()
    for function in *SERVER_STEPS.values(), *WORKER_STEPS.values(), PART_IS_STORED:
        (laid / function).touch()
    hooks = Path(support.__file__).with_name("tripwires")
    service.settings |= with_hooks(hooks) | {"TRIPWIRES": str(folder)}
    with service:
        yield service


@pytest.mark.parametrize("step", SERVER_STEPS)
def test_a_request_whose_server_died_makes_one_job_when_repeated(wired, step):
    name = step.replace(" ", "-")
    request = {"json": LINE | {"model": name}, "headers": {"Idempotency-Key": name}}
    (wired.armed / SERVER_STEPS[step]).touch()
    with pytest.raises(httpx.TransportError):
        wired.http.post("/train", **request)
    wired.kill()
    wired.start()
    job = wired.http.post("/train", **request).raise_for_status().json()
    assert [each["id"] for each in wired.get("/jobs")["items"] if each["model"] == name] == [job["id"]]


def test_a_job_is_published_once_though_each_step_kills_its_worker_or_its_fit(wired):
    for earlier in wired.get("/jobs")["items"]:
        assert reach(wired, earlier, "succeeded")["version"] == 1
    dataset = wired.upload(b"x,y\n" + b"".join(b"%d,%d\n" % (x, 2 * x) for x in range(9)))
    for function in WORKER_STEPS.values():
        (wired.armed / function).touch()
    job = ok(wired.submit(wait=0, dataset=dataset["id"], algorithm="lms", target="y"), 202)
    eventually(lambda: not any(wired.armed.iterdir()), seconds=600)
    eventually(lambda: not workflows(wired))  # the restarted worker has resumed it, and found nothing to do
    assert reach(wired, job, "succeeded")["version"] == 1
    assert wired.get(f"/models/{job['model']}")["versions"] == [1]
    assert wired.predict(job["model"], [[4]]) == pytest.approx([8], abs=0.1)


def test_scoring_goes_on_after_a_kill_without_the_parts_that_were_done(wired):
    model = wired.train(**LINE)["model"]
    (wired.armed / PART_IS_STORED).touch()
    file = "x\n" + "".join(f"{x}\n" for x in range(11))
    job = ok(wired.http.post("/score?wait=240", files={"file": file}, data={"model": model}), 201)
    _, *answers = wired.http.get(f"/jobs/{job['id']}/result").text.split()
    assert list(map(float, answers)) == pytest.approx(range(0, 22, 2), abs=1e-6)
    assert not any(wired.armed.iterdir())
    starts = [line for line in wired.lines() if line.get("job") == job["id"] and "started" in line["message"]]
    # The reading and six parts, and again at most the one that ran beside the part that was stored.
    assert len(starts) in (7, 8)
    eventually(lambda: not workflows(wired))
