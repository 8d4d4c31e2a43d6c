"""A search on the shared service, with a kill; and a job for CUDA that has lost its worker."""

import contextlib

import pytest

from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from support.folders import paths_in
from support.service import ENDLESS, LINE, eventually, fitting, ok, reach, workflows


@pytest.fixture
def store(api):
    with contextlib.closing(Store(Settings(data_dir=api.data_dir))) as opened:
        yield opened


def test_a_killed_search_has_its_finished_trials_until_it_ends(api, store):
    grid = {"epochs": [1, 2, ENDLESS["params"]["epochs"]]}
    params = {"mode": "stochastic", "tolerance": 0}
    job = ok(api.submit(wait=0, **ENDLESS | {"params": params, "tune": {"grid": grid, "folds": 2}}), 202)

    def leaderboard():
        return api.get(f"/jobs/{job['id']}")["progress"].get("leaderboard", [])

    eventually(lambda: len(store.search_files.blobs(job["id"])) == len(leaderboard()) == 2)
    stored, before = store.search_files.blobs(job["id"]), leaderboard()
    assert {row["params"]["epochs"] for row in before} == {1, 2}
    assert before[0]["rmse"] <= before[1]["rmse"]

    (first := api.fit()).kill()
    eventually(lambda: api.fit() != first)
    found = eventually(lambda: paths_in(api.data_dir, "scratch/*/*/search/*.trial"))
    # A trial that had been run again would be a new file, and no link to its blob.
    assert all(file.samefile(api.data_dir / "blobs" / stored[file.name]) for file in found)
    assert len(found) == 2

    ok(api.http.post(f"/jobs/{job['id']}/cancel"))
    assert not store.search_files.blobs(job["id"])
    assert not any((api.data_dir / "blobs" / blob).exists() for blob in stored.values())


def test_a_job_whose_gpu_worker_has_left_falls_to_another_past_older_jobs(api, store):
    if any(worker.cuda for worker in store.workers.all().values()):
        pytest.skip("this worker has CUDA")
    older = ok(api.submit(wait=0, **ENDLESS), 202)
    try:
        fitting(api, older)
        store.workers.beat("gpu", cuda=True)
        job = ok(api.submit(wait=0, device="cuda", **LINE), 202)
        eventually(lambda: job["id"] in workflows(api))
        store.workers.mark_gone("gpu")
        assert "CUDA to come back" in api.get(f"/jobs/{job['id']}")["progress"]["stage"]
        store.workers.forget("gpu", beats=0)  # as the others do, once it has stayed away
        assert "no CUDA device" in reach(api, job, "failed")["error"]["detail"]
        assert api.get(f"/jobs/{older['id']}")["status"] == "running"
    finally:
        store.workers.forget("gpu", beats=0)
        api.http.post(f"/jobs/{older['id']}/cancel")
