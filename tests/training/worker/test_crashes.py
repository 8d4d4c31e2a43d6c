import contextlib
import hashlib

import psutil
import pytest

from support.folders import paths_in
from support.service import (
    ENDLESS,
    LINE,
    SLOW,
    Service,
    alive,
    eventually,
    fitting,
    ok,
    reach,
    refused,
)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("crashes")) as service:
        yield service


def test_accepted_jobs_and_published_models_survive_kill_9(own):
    published, dataset = own.train(**LINE), own.upload(b"a,b\n1,2\n3,5\n")
    running = ok(own.submit(wait=0, **SLOW), 202)
    queued = ok(own.submit(wait=0, model=running["model"], **LINE), 202)
    fitting(own, running)
    own.kill()
    own.start()
    assert own.predict(published, [[4]]) == pytest.approx([8])
    assert own.get(f"/datasets/{dataset['id']}") == dataset
    assert [reach(own, job, "succeeded")["version"] for job in (running, queued)] == [1, 2]
    assert own.get(f"/models/{running['model']}")["versions"] == [1, 2]


def test_a_killed_fit_is_run_again(own):
    job = ok(own.submit(wait=0, **SLOW), 202)
    started = fitting(own, job)["started_at"]
    own.fit().kill()
    done = reach(own, job, "succeeded")
    assert (done["version"], done["started_at"] > started) == (1, True)


@pytest.mark.parametrize("damage", ["corrupt", "missing"])
def test_a_damaged_file_affects_its_own_version_alone(own, damage):
    sound, damaged = own.train(**LINE), own.train(**LINE)
    content = own.artifact(damaged)
    (blob,) = own.data_dir.glob(f"blobs/{hashlib.sha256(content).hexdigest()}*")
    blob.write_bytes(content[:-1] + b"?") if damage == "corrupt" else blob.unlink()
    reply = own.http.post("/predict", json={"model": damaged["model"], "inputs": [[4]]})
    assert refused(reply, 503, damage)["code"] == "damaged_blob"
    assert own.predict(sound, [[4]]) == pytest.approx([8])


def test_a_job_that_keeps_dying_fails_after_ten_attempts(own):
    job, started = ok(own.submit(wait=0, **ENDLESS), 202), set()
    while len(started) < 10:
        started.add(eventually(lambda: (now := fitting(own, job)["started_at"]) not in started and now))
        own.fit().kill()
    error = reach(own, job, "failed")["error"]
    assert error["code"] == "too_many_attempts"
    assert "10 attempts" in error["detail"]
    assert "SIGKILL" in error["detail"]


@pytest.mark.parametrize(
    ("code", "limit"), [("out_of_memory", {"fit_memory_bytes": 2**26}), ("out_of_time", {"fit_seconds": 1})]
)
def test_a_fit_past_its_limit_fails_and_frees_the_worker(tmp_path, code, limit):
    with Service(tmp_path, **limit) as service:
        for job in [ok(service.submit(wait=0, **ENDLESS), 202) for _ in range(2)]:
            error = reach(service, job, "failed")["error"]
            assert error["code"] == code
            assert f"MODELKILN_{next(iter(limit)).upper()}" in error["detail"]


def test_a_full_disk_refuses_uploads_and_makes_jobs_wait(own):
    """No file of the service's may grow, which it takes as it takes a full disk."""

    def limit_files(size):
        for process in (server := psutil.Process(own.process.pid)), *server.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    loaded = own.train(**LINE)
    own.predict(loaded, [[4]])
    datasets = own.get("/datasets")
    job = ok(own.submit(wait=0, **SLOW), 202)
    fitting(own, job)
    fit = own.fit()
    limit_files(0)
    try:
        refused(own.http.post("/datasets", files={"file": b"a,b\n1,2\n3,5\n"}), 503, "disk is full")
        refused(own.http.put(f"/models/{loaded['model']}/aliases/full", json={"version": 1}), 503)
        assert own.predict(loaded, [[4]]) == pytest.approx([8])
        eventually(lambda: paths_in(own.data_dir, "scratch/*/*/model.onnx"))  # the fit is trying to write
        assert fit.is_running()
    finally:
        limit_files(psutil.RLIM_INFINITY)
    assert reach(own, job, "succeeded")["version"] == 1
    assert own.get("/datasets") == datasets


def test_sigterm_finishes_requests_and_leaves_the_job_to_be_resumed(own):
    published = own.train(**LINE)
    job = ok(own.submit(wait=0, **SLOW), 202)
    fitting(own, job)

    def body():
        yield b'{"model": "%s", ' % published["model"].encode()
        eventually(lambda: "modelkiln_queued_requests 1" in own.http.get("/metrics").text)
        own.process.terminate()
        eventually(lambda: not own._ready())
        yield b'"inputs": [[4]]}'

    reply = own.http.post("/predict", content=body(), headers={"Content-Type": "application/json"})
    assert ok(reply)["predictions"] == pytest.approx([8])
    assert own.process.wait(60) == 0
    own.start()
    assert reach(own, job, "succeeded")["version"] == 1
    assert [line["attempt"] for line in own.lines() if line.get("job") == job["id"]][:1] == [1]


def test_the_serving_process_loads_neither_torch_nor_scikit_learn(own):
    own.predict(own.train(**LINE), [[4]])
    libraries = " ".join(part.path for part in psutil.Process(own.process.pid).memory_maps())
    assert "/onnxruntime/" in libraries
    assert "/torch/" not in libraries
    assert "/sklearn/" not in libraries


def test_a_worker_that_fits_no_network_does_not_load_torch(own):
    own.train(**LINE | {"algorithm": "auto"})
    family = psutil.Process(own.process.pid).children(recursive=True)
    libraries = " ".join(part.path for process in family if alive(process) for part in process.memory_maps())
    assert "/sklearn/" in libraries
    assert "/torch/" not in libraries


def test_killing_the_server_alone_leaves_no_process_behind(own):
    fitting(own, ok(own.submit(wait=0, **ENDLESS), 202))
    family = psutil.Process(own.process.pid).children(recursive=True)
    own.process.kill()
    eventually(lambda: not any(map(alive, family)))
