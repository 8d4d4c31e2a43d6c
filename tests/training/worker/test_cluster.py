"""Two servers and two workers that share nothing but PostgreSQL and a bucket."""

import contextlib
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from support.backends import PASSWORD, S3_KEY, S3_SECRET
from support.folders import paths_in
from support.service import (
    LINE,
    SLOW,
    Service,
    Worker,
    command,
    eventually,
    fitting,
    npy,
    ok,
    reach,
    refused,
)

STEEPER = LINE | {"rows": [{"x": x, "y": 3 * x} for x in range(5)]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, seaweed):
    """All four start at once, on an empty database."""
    shared = (
        postgres.settings() | seaweed.settings() | {"worker_timeout": 10, "threads": 1, "score_part_rows": 2}
    )
    servers = [Service(tmp_path_factory.mktemp("server"), "--no-worker", **shared) for _ in range(2)]
    workers = [Worker(tmp_path_factory.mktemp("worker"), **shared) for _ in range(2)]
    with contextlib.ExitStack() as stack:
        for program in *servers, *workers:
            program.launch()
            stack.push(program)
        for program in *servers, *workers:
            program.await_ready()
        yield SimpleNamespace(a=servers[0], b=servers[1], workers=workers, settings=shared)
    for program in *servers, *workers:
        assert not any(secret in program.log.read_text() for secret in (PASSWORD, S3_KEY, S3_SECRET))
        assert not list(program.data_dir.glob("*.sqlite")) + list(program.data_dir.glob("blobs"))


def running(cluster):
    """A job in the middle of its fit, its worker and the other."""
    job = ok(cluster.a.submit(wait=0, **SLOW), 202)
    fitting(cluster.a, job)
    return job, *sorted(cluster.workers, key=lambda worker: not worker.took(job))


def published_once(cluster, job):
    assert reach(cluster.b, job, "succeeded")["version"] == 1
    assert cluster.b.get(f"/models/{job['model']}")["versions"] == [1]


def test_both_workers_score_the_parts_of_one_file(cluster):
    model, file = cluster.a.train(**LINE)["model"], "x\n" + "".join(f"{x}\n" for x in range(40))
    job = ok(cluster.a.http.post("/score?wait=240", files={"file": file}, data={"model": model}), 201)
    _, *answers = cluster.b.http.get(f"/jobs/{job['id']}/result").text.split()
    assert list(map(float, answers)) == pytest.approx(range(0, 80, 2), abs=1e-6)
    for worker in cluster.workers:
        assert any(line.get("job") == job["id"] and "part" in line for line in worker.lines())


def test_the_other_worker_runs_the_last_trials_of_a_search(cluster):
    tuning = {"params": {"mode": "stochastic", "tolerance": 0}, "tune": {"grid": {"epochs": [10**6, 1, 2]}}}
    job = ok(cluster.a.submit(wait=0, **SLOW | tuning), 202)

    def outcomes(worker):
        lines = [line for line in worker.lines() if line.get("job") == job["id"] and "trial" in line]
        return [line["outcome"] for line in lines if "outcome" in line]

    def fetched(worker):
        return len(paths_in(worker.data_dir, "scratch/*/*/search/*.trial"))

    try:
        eventually(lambda: sorted(map(outcomes, cluster.workers)) == [[], ["succeeded"] * 2])
        eventually(lambda: 2 in map(fetched, cluster.workers))
    finally:
        ok(cluster.a.http.post(f"/jobs/{job['id']}/cancel"))


def test_every_server_follows_a_models_life(cluster):
    a, b = cluster.a, cluster.b
    dataset = a.upload(b"x,y\n0,0\n1,2\n2,4\n")
    b.train(model="line", dataset=dataset["id"], algorithm="least_squares", target="y")
    assert a.predict("line", [[1]]) == b.predict("line", [[1]]) == pytest.approx([2])
    a.train(model="line", **STEEPER)
    eventually(lambda: b.predict("line", [[1]]) == pytest.approx([3]))
    ok(b.http.post("/models/line/rollback"))
    eventually(lambda: a.predict("line", [[1]]) == pytest.approx([2]))
    file = a.artifact({"model": "line", "version": 2})
    ok(b.http.post("/models/copy/versions", files={"file": file}), 201)
    assert a.predict("copy", [[1]]) == pytest.approx([3])
    assert b.http.delete("/models/line").status_code == 204
    eventually(lambda: a.http.post("/predict", json={"model": "line:1", "inputs": [[1]]}).status_code == 404)


def test_jobs_for_one_model_are_numbered_in_order(cluster):
    jobs = [ok(server.submit(wait=0, model="race", **LINE), 202) for server in [cluster.a, cluster.b] * 4]
    assert [reach(cluster.a, job, "succeeded")["version"] for job in jobs] == list(range(1, 9))


@pytest.mark.parametrize("path", ["/models/a%00", "/jobs/%00", "/datasets/%00", "/v2/models/%00"])
def test_a_nul_in_a_name_finds_nothing(cluster, path):
    assert cluster.a.http.get(path).status_code in (400, 404)


def test_a_paused_worker_loses_its_job_and_publishes_nothing(cluster):
    job, sleeper, other = running(cluster)
    sleeper.signal(signal.SIGSTOP)
    try:
        eventually(lambda: other.took(job))
    finally:
        sleeper.signal(signal.SIGCONT)
    eventually(lambda: any(line.get("job") == job["id"] and "outcome" in line for line in sleeper.lines()))
    published_once(cluster, job)
    assert [line["outcome"] for line in sleeper.lines() if "outcome" in line][-1] != "succeeded"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_an_ended_workers_job_moves_to_another(cluster, how):
    job, ended, other = running(cluster)
    ended.process.send_signal(how)
    ended.process.wait()
    published_once(cluster, job)
    attempts = {line["attempt"] for line in other.lines() if line.get("job") == job["id"]}
    assert attempts == ({2} if how == signal.SIGKILL else {1})
    ended.start()


def test_a_job_for_cuda_fails_where_no_worker_has_it(cluster):
    if any(line.get("cuda") for line in cluster.workers[0].lines()):
        pytest.skip("these workers have CUDA")
    refused(cluster.a.submit(device="cuda", **LINE), 422, "CUDA")


@pytest.mark.parametrize("backend", ["postgres", "seaweed"])
def test_an_outage_spares_loaded_models_and_jobs(cluster, backend, request):
    a = cluster.a
    loaded, cold = a.train(**LINE), a.train(**STEEPER)
    a.predict(loaded["model"], [[1]])
    job, worker, _ = running(cluster)
    with request.getfixturevalue(backend).away():
        for name in loaded["model"], f"{loaded['model']}:1":
            assert a.predict(name, [[1]]) == pytest.approx([2])
        large = a.http.post(
            "/predict",
            params={"model": loaded["model"]},
            content=npy(np.ones((200_000, 1))),
            headers={"Content-Type": "application/x-npy"},
        )
        assert ok(large)["predictions"][-1] == pytest.approx(2)
        for reply in (
            a.http.post("/predict", json={"model": cold["model"], "inputs": [[1]]}),
            a.http.post("/datasets", files={"file": b"x,y\n0,0\n1,2\n"}),
            a.http.get(f"/models/{loaded['model']}/versions/1/artifact"),
            a.http.get("/health/ready"),
        ):
            refused(reply, 503, "just now")
            assert reply.headers["Retry-After"]
        assert a.http.get("/metrics").is_success
        eventually(lambda: paths_in(worker.data_dir, "scratch/*/*/outcome.json"))  # the fit has ended
    published_once(cluster, job)
    assert a.predict(cold, [[1]]) == pytest.approx([3])
    assert cluster.b.train(**LINE)["version"] == 1


def test_a_key_locks_every_server(cluster):
    key = command(
        "keys", "create", "--scope", "predict", data_dir=cluster.a.data_dir, **cluster.settings
    ).stdout
    for server in cluster.a, cluster.b:
        eventually(lambda server=server: server.http.get("/models").status_code == 401)
        ok(server.http.get("/models", headers={"Authorization": f"Bearer {key.strip()}"}))
