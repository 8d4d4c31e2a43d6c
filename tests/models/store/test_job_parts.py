"""The records of a job that scores, in both databases."""

import pytest

from modelkiln.models.common.errors import Conflict, Invalid, NotFound
from modelkiln.models.common.names import Reference
from modelkiln.models.jobs.job import JobError, ScoringPlan
from modelkiln.models.store.backup import back_up, restore
from support.stores import open_store


def file(store, content):
    (path := store.scratch.root / content).write_text(content)
    return path


def complete(store, job, number):
    answers = file(store, f"csv {number}"), file(store, f"parquet {number}")
    store.parts.complete(store.parts.claim(job, number), *answers, 0, [])


@pytest.fixture
def store(store):
    """With `job`, of whose two parts the second has been scored."""
    folder = store.scratch.root.parents[1] / "blobs"
    before = set(folder.iterdir())
    store.new_blobs = lambda: sorted(blob.read_text() for blob in set(folder.iterdir()) - before)
    plan = ScoringPlan(from_dataset=False, part_rows=3, monitored=True)
    version = store.registry.version(Reference("kinds", 1))
    store.job = store.jobs.add_scoring(version, {}, plan, file(store, "upload")).id
    store.parts.add(store.jobs.claim(store.job), [(file(store, "a"), 3), (file(store, "b"), 1)], [])
    complete(store, store.job, 1)
    assert store.jobs.get(store.job).progress.fraction == 0.25
    return store


def test_a_restored_job_goes_on_where_it_was(store, tmp_path):
    assert back_up(store, tmp_path / "backup.zip") == []
    with open_store(tmp_path / "restored") as copy:
        assert restore(copy, tmp_path / "backup.zip") == []
        assert copy.jobs.claim(store.job).rows == 4
        assert (copy.parts.unscored(store.job), copy.parts.claim(store.job, 1)) == ([0], None)
        complete(copy, store.job, 0)
        assert list(map(copy.blobs.read, copy.parts.result(store.job, "csv"))) == [b"csv 0", b"csv 1"]


def test_the_stage_says_what_the_parts_wait_for_and_keeps_the_fraction(store):
    def progress(job):
        return tuple(store.jobs.get(job).progress.model_dump(include={"fraction", "stage"}).values())

    store.parts.report_stage(store.parts.claim(store.job, 0), "waiting for the store")
    assert progress(store.job) == (0.25, "waiting for the store")
    store.parts.claim(store.job, 0)
    assert progress(store.job) == (0.25, "scoring")
    version, plan = store.registry.version(Reference("kinds", 1)), store.jobs.claim(store.job).plan
    other = store.jobs.add_scoring(version, {}, plan, file(store, "other")).id
    store.parts.add(store.jobs.claim(other), [(file(store, "c"), 3)], [])
    assert progress(other) == (0, "waiting for a free place beside other jobs' parts")


def test_a_slower_attempt_at_a_scored_part_can_neither_store_nor_fail(store):
    slower = store.parts.claim(store.job, 0)
    complete(store, store.job, 0)
    with pytest.raises(Conflict):
        store.parts.complete(slower, file(store, "late"), file(store, "later"), 0, [])
    store.jobs.fail(slower, JobError.of(Invalid("Too late.")))
    assert store.jobs.get(store.job).status == "succeeded"
    assert store.new_blobs() == ["csv 0", "csv 1", "parquet 0", "parquet 1"]


@pytest.mark.parametrize("ending", ["cancel", "fail", "delete the model"])
def test_a_job_that_is_stopped_leaves_no_file(store, ending):
    claim = store.parts.claim(store.job, 0)
    if ending == "cancel":
        store.jobs.cancel(store.job)
    elif ending == "fail":
        store.jobs.fail(claim, JobError.of(Invalid("A bad row.")))
    else:
        store.changes.delete("kinds")
    assert not store.jobs.is_current(claim)
    assert store.new_blobs() == []


def test_its_version_stays_until_it_has_ended_and_then_takes_the_result_along(store):
    store.changes.remove_alias("kinds", "first")
    with pytest.raises(Conflict, match="needs this version"):
        store.changes.delete_version("kinds", 1)
    complete(store, store.job, 0)
    store.changes.delete_version("kinds", 1)
    with pytest.raises(NotFound, match="deleted"):
        store.parts.result(store.job, "csv")
    assert store.new_blobs() == []
