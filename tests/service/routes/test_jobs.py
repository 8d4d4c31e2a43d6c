import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import psutil
import pytest

from support.service import ENDLESS, PATIENCE, eventually, fitting, ok, reach, refused, table, workflows

X = np.random.default_rng(0).normal(size=(40, 2))
LINE = {"rows": table(X, X @ [1, 2]), "algorithm": "least_squares", "target": "y"}
CSV = b"x,y\n" + b"".join(b"%d,%d\n" % (i * i % 17, i) for i in range(40))


def events(api, job, **headers):
    with api.http.stream("GET", f"/jobs/{job['id']}/events", headers=headers) as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
        event = {}
        for line in reply.iter_lines():
            if line:
                name, _, value = line.partition(": ")
                event[name] = value
            elif "data" in event:
                yield event["id"], json.loads(event.pop("data"))


@pytest.fixture
def endless(api):
    """It runs until the test ends."""
    job = ok(api.submit(wait=0, **ENDLESS), 202)
    yield job
    api.http.post(f"/jobs/{job['id']}/cancel")


def test_a_job_is_accepted_at_once_and_can_be_awaited(api):
    reply = api.submit(wait=0, **LINE)
    job = ok(reply, 202)
    assert (job["status"], job["version"], job["finished_at"]) == ("queued", None, None)
    done = api.get(reply.headers["location"], wait=PATIENCE)
    assert (done["status"], done["version"], done["progress"]["fraction"]) == ("succeeded", 1, 1)
    assert done["created_at"] <= done["started_at"] <= done["finished_at"]
    assert done["finished_at"].endswith("Z")
    assert api.predict(done["model"], [[1, 1]]) == pytest.approx([3])
    assert api.get("/jobs", limit=1)["items"] == [done]
    refused(api.http.post(f"/jobs/{job['id']}/cancel"), 409, "already succeeded")


def test_a_failed_job_says_why_and_publishes_nothing(api):
    reply = api.submit(**LINE | {"algorithm": "lms", "params": {"learning_rate": 1e6}, "model": "wild"})
    job = refused(reply, 422, "diverged")["job"]
    assert api.get(f"/jobs/{job['id']}")["error"]["code"] == "diverged"
    refused(api.http.get("/models/wild"), 404)


def test_cancelling_frees_the_worker_and_the_data(api, endless):
    blobs = set((api.data_dir / "blobs").iterdir())
    waiting = ok(api.submit(wait=0.2, model=endless["model"], **LINE), 202)
    assert ok(api.http.post(f"/jobs/{waiting['id']}/cancel"))["status"] == "cancelled"
    assert set((api.data_dir / "blobs").iterdir()) <= blobs
    reach(api, endless, "running")
    for _ in range(2):
        assert ok(api.http.post(f"/jobs/{endless['id']}/cancel"))["status"] == "cancelled"
    api.train(**LINE)
    for job in waiting, endless:
        refused(api.http.get(f"/models/{job['model']}"), 404)


def test_a_dataset_cannot_vanish_under_a_job(api, endless):
    dataset = api.upload(CSV)["id"]
    fields = {"model": endless["model"], "algorithm": "least_squares", "target": "y"}
    job = ok(api.submit(wait=0, dataset=dataset, **fields), 202)
    refused(api.http.delete(f"/datasets/{dataset}"), 409, job["id"])
    api.http.post(f"/jobs/{endless['id']}/cancel")
    reach(api, job, "succeeded")
    assert api.http.delete(f"/datasets/{dataset}").status_code == 204


def test_events_follow_a_job_and_resume_after_a_dropped_connection(api, endless):
    stream = events(api, endless)
    last_id, before = next(event for event in stream if event[1]["history"])
    stream.close()
    eventually(lambda: api.get(f"/jobs/{endless['id']}")["history"] != before["history"])
    stream = events(api, endless, **{"Last-Event-ID": last_id})
    assert next(stream)[1]["history"][-1] != before["history"][-1]
    api.http.post(f"/jobs/{endless['id']}/cancel")
    *_, (final_id, final) = stream
    assert final["status"] == "cancelled"
    assert list(events(api, endless)) == [(final_id, final)]
    again = api.http.get(f"/jobs/{endless['id']}/events", headers={"Last-Event-ID": final_id})
    assert (again.status_code, again.content) == (204, b"")  # which alone stops an EventSource


def stage(api, job):
    return api.get(f"/jobs/{job['id']}")["progress"]["stage"]


def test_a_short_job_ends_beside_two_long_ones_and_waits_for_three(api, endless):
    long = [endless, ok(api.submit(wait=0, **ENDLESS), 202)]
    try:
        api.train(**LINE)
        long.append(ok(api.submit(wait=0, **ENDLESS), 202))
        for job in long:
            reach(api, job, "running")
        short = ok(api.submit(wait=0, **LINE), 202)
        assert stage(api, short).startswith("waiting for a free place")
        assert all(job["id"] in stage(api, short) for job in long)
    finally:
        for job in long:
            api.http.post(f"/jobs/{job['id']}/cancel")
    reach(api, short, "succeeded")
    eventually(lambda: not workflows(api))


def test_a_models_jobs_run_in_order(api, endless):
    jobs = [ok(api.submit(wait=0, model=endless["model"], **LINE), 202) for _ in range(3)]
    api.train(**LINE)
    assert {stage(api, job) for job in jobs} == {
        f"waiting for the earlier job {endless['id']} of the same model"
    }
    api.http.post(f"/jobs/{endless['id']}/cancel")
    done = [reach(api, job, "succeeded") for job in jobs]
    assert [job["version"] for job in done] == [1, 2, 3]
    times = [datetime.fromisoformat(job[name]) for job in done for name in ("started_at", "finished_at")]
    assert times == sorted(times)


def test_a_fit_yields_to_the_server_only_a_little(api, endless):
    fitting(api, endless)
    assert api.fit().nice() == min(psutil.Process(api.process.pid).nice() + 4, 19)


def test_an_ended_job_can_be_deleted_and_its_version_stays(api, endless):
    assert refused(api.http.delete(f"/jobs/{endless['id']}"), 409, "cancel")["code"] == "job_unfinished"
    job = api.train(**LINE)
    assert api.http.delete(f"/jobs/{job['id']}").status_code == 204
    for method in "GET", "DELETE":
        refused(api.http.request(method, f"/jobs/{job['id']}"), 404)
    assert api.predict(job, [[1, 1]]) == pytest.approx([3])
    assert api.get("/audit", limit=1)["items"][0]["action"] == "delete_job"


def test_no_job_brings_a_deleted_model_back(api):
    first = api.train(**LINE)
    model = first["model"]
    running = ok(api.submit(wait=0, model=model, **ENDLESS), 202)
    stream = events(api, running)
    next(event for event in stream if event[1]["history"])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.submit, model=model, **LINE)
        eventually(lambda: api.get("/jobs", limit=1)["items"][0]["id"] != running["id"])
        assert api.http.delete(f"/models/{model}").status_code == 204
        assert refused(waiting.result(), 409)["code"] == "cancelled"
    assert list(stream)[-1][1]["status"] == "cancelled"
    eventually(lambda: not workflows(api) and not api.fits())
    assert model not in {job["model"] for job in api.get("/jobs")["items"]}
    refused(api.http.get(f"/models/{model}"), 404)


@pytest.mark.parametrize("deleted", ["dataset", "version"])
def test_deleted_data_leaves_its_jobs(api, deleted):
    dataset = api.upload(
        b"x,y\n" + b"".join(b"%d,%s\n" % (x, b"ab" if x > 2 else b"Zelda") for x in range(40))
    )
    job = api.train(dataset=dataset["id"], algorithm="logistic", target="y", promote="never")
    assert "Zelda" in json.dumps(job)
    path = f"/datasets/{dataset['id']}" if deleted == "dataset" else f"/models/{job['model']}/versions/1"
    assert api.http.delete(path).status_code == 204
    left = api.get(f"/jobs/{job['id']}")
    assert (left["status"], left["version"], left["metrics"], left["warnings"]) == ("succeeded", 1, None, [])
    with contextlib.closing(sqlite3.connect(api.data_dir / "modelkiln.sqlite", timeout=PATIENCE)) as database:
        row = database.execute("SELECT * FROM jobs WHERE id = ?", [job["id"]]).fetchone()
    assert "Zelda" not in str(row)


@pytest.mark.parametrize("path", ["/jobs/nope", "/jobs/nope/events"])
def test_an_unknown_job(api, path):
    assert refused(api.http.get(path), 404)["code"] == "unknown_job"


def test_the_same_key_gives_the_same_job(api):
    def send(key, content=CSV, **fields):
        data = {"model": "once", "algorithm": "least_squares", "target": "y", **fields}
        return api.http.post(
            f"/train?wait={PATIENCE}", files={"file": content}, data=data, headers={"Idempotency-Key": key}
        )

    with ThreadPoolExecutor(4) as pool:
        assert len({ok(reply, 201)["id"] for reply in pool.map(send, ["first"] * 4)}) == 1
    assert api.get("/models/once")["versions"] == [1]
    refused(send("first", seed="1"), 409, "Use a new key")
    refused(send("first", CSV + b"1,2\n"), 409, "Use a new key")
    assert ok(send("second"), 201)["version"] == 2


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"taget": "y"}, 422, "Did you mean 'target'?"),
        ({"target": "Y"}, 422, "Did you mean 'y'?"),
        ({"algorithm": "logistik"}, 422, "Did you mean 'logistic'?"),
        ({"params": {"rige": 1}}, 422, "Did you mean 'ridge'?"),
        ({"model": "../up"}, 422, "`model`"),
        ({"dataset": "also"}, 422, "exactly one way"),
        ({"rows": None}, 422, "exactly one way"),
        ({"rows": []}, 422, "no rows"),
        ({"rows": None, "dataset": "nope"}, 404, "no dataset 'nope'"),
        ({"test_dataset": "nope"}, 404, "no dataset 'nope'"),
        ({"wait": 601}, 422, "`wait`"),
    ],
)
def test_a_wrong_request_is_refused_at_once_and_leaves_nothing(api, change, status, words):
    def stored():
        return api.get("/jobs", limit=1)["items"], set((api.data_dir / "blobs").iterdir())

    jobs, blobs = stored()
    refused(api.submit(**LINE | change), status, words)
    assert stored()[0] == jobs
    assert stored()[1] <= blobs  # the worker deletes an earlier job's data just after that job has ended
