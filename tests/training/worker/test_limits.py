import contextlib
from types import SimpleNamespace

import pytest
import torch

from modelkiln.models.common.errors import Invalid
from modelkiln.models.pretrained.store import ENCODING, FETCHING
from modelkiln.training.worker import limits as fit_limits
from modelkiln.training.worker.limits import GracePeriod, MemoryBudget, Preempted


def process(own, shared=10):
    sizes = SimpleNamespace(rss=own + shared, uss=own)
    return SimpleNamespace(memory_info=lambda: sizes, memory_full_info=lambda: sizes)


@pytest.mark.parametrize(
    ("sizes", "giving_way"),
    [((30, 30, 30), []), ((50, 60, 1), [1]), ((80, 10, 20), [2]), ((89, 20, 0), [1])],
)
def test_the_largest_fit_gives_way_but_never_the_oldest(sizes, giving_way):
    memory, preempted = MemoryBudget(100), set()
    with memory.register("0", "0"), memory.register("1", "1"), memory.register("2", "2"):
        for job, size in [*enumerate(sizes)] * 2:
            try:
                memory.check(str(job), process(size))
            except Preempted:
                preempted.add(job)
        assert memory.older_than("2") == ["0", "1"]
    assert sorted(preempted) == giving_way


def test_a_job_whose_part_gave_way_stays_ahead_of_later_fits():
    memory = MemoryBudget(100)
    with contextlib.ExitStack() as older:
        older.enter_context(memory.register("older", "older"))
        assert not memory.holds_back("job")
        with memory.register("job#0", "job"):
            memory.keep_rank("job#0", "job")
        with memory.register("later", "later"):
            assert memory.holds_back("job")
            older.close()
            assert not memory.holds_back("job")
            with memory.register("job#1", "job"):
                assert (memory.older_than("job#1"), memory.older_than("later")) == ([], ["job#1"])


@pytest.mark.parametrize(
    ("limit", "stage", "cores", "ended_at"),
    [
        (2, "fitting", 1, 18),
        (2, "fitting", 8, 18),
        (2, "fitting", 0.125, 123),
        (100, "fitting", 1, 151),
        (2, "preparing", 1, None),
        (2, "checking", 1, None),
        (None, "fitting", 1, None),
    ],
)
def test_a_fit_is_ended_once_it_has_computed_through_its_grace(monkeypatch, limit, stage, cores, ended_at):
    clock = SimpleNamespace(monotonic=lambda: second)
    monkeypatch.setattr(fit_limits, "time", clock)
    second = 0
    grace = GracePeriod(limit)
    ended = None
    try:
        for second in range(1000):
            grace.check(stage, second * cores)
    except Invalid as error:
        ended = second, error.code, "could not stop" in error.detail
    assert ended == (ended_at and (ended_at, "out_of_time", True))


@pytest.mark.parametrize("stage", ["preparing", FETCHING, ENCODING])
def test_the_grace_does_not_begin_while_the_fit_has_time_left_from_its_encoding(monkeypatch, stage):
    monkeypatch.setattr(fit_limits, "time", SimpleNamespace(monotonic=lambda: second))
    second = 0
    grace = GracePeriod(100)
    for second in range(651):
        grace.check(stage if second <= 500 else "fitting", second)
    second = 651
    with pytest.raises(Invalid, match="could not stop"):
        grace.check("fitting", second)


def test_an_allocation_that_torch_refuses_is_out_of_memory():
    with pytest.raises(RuntimeError) as refusal:
        torch.empty(2**50)
    assert fit_limits.job_error(refusal.value, "fit").code == "out_of_memory"
    assert fit_limits.job_error(RuntimeError("Another fault."), "fit").code == "fit_failed"
