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


class Worker:
    """Some fits in a budget of 100. `job#0` and `job#1` are parts of one job."""

    def __init__(self):
        self.memory, self._fits = MemoryBudget(100), {}

    def add(self, name):
        self._fits[name] = contextlib.ExitStack()
        self._fits[name].enter_context(self.memory.register(name, name.partition("#")[0]))
        return self.memory.admit(name)

    def end(self, name):
        self._fits.pop(name).close()

    def grow(self, sizes):
        """Those that give way when they have these sizes."""
        preempted = []
        for name, size in [*sizes.items()] * 2:
            try:
                if name not in preempted:
                    self.memory.check(name, process(size))
            except Preempted:
                preempted.append(name)
        return preempted

    def start(self, sizes):
        assert [self.add(name) for name in sizes] == [[]] * len(sizes)
        return self.grow(sizes)


@pytest.mark.parametrize(
    ("sizes", "giving_way"),
    [((30, 30, 30), []), ((50, 60, 1), ["b"]), ((80, 10, 20), ["c"]), ((89, 20, 0), ["b"])],
)
def test_the_largest_fit_gives_way_but_never_the_oldest(sizes, giving_way):
    assert Worker().start(dict(zip("abc", sizes, strict=True))) == giving_way


def test_a_fit_that_gave_way_waits_for_room_and_not_for_every_older_one():
    worker = Worker()
    assert worker.start({"small": 10, "large": 40, "waiting": 50}) == ["waiting"]
    worker.memory.check("large", process(1, shared=85))  # it shrinks, maybe only for a while
    assert worker.memory.admit("waiting") == ["small", "large"]
    worker.end("large")
    assert worker.memory.admit("waiting") == []


def test_a_fit_that_waits_names_a_younger_one_that_has_its_memory():
    worker = Worker()
    assert worker.start({"older": 1, "waiting": 50, "younger": 45}) == ["waiting"]
    assert worker.memory.admit("waiting") == ["older", "younger"]


def test_a_fit_that_ran_out_of_memory_by_itself_waits_for_every_older_one():
    worker = Worker()
    worker.start({"small": 1, "failed": 1, "later": 1})
    worker.memory.give_way("failed")
    assert worker.memory.admit("failed") == ["small"]
    worker.end("small")
    assert worker.memory.admit("failed") == []


def test_a_jobs_parts_take_turns_beside_an_older_fit():
    worker = Worker()
    assert worker.start({"older": 20, "job#0": 45, "job#1": 50}) == ["job#1"]
    worker.end("job#0")
    assert worker.memory.admit("job#1") == []
    assert worker.add("job#2") == ["older", "job#1"]
    worker.end("job#1")
    assert worker.memory.admit("job#2") == []


def test_a_job_whose_part_gave_way_stays_ahead_of_later_fits():
    worker = Worker()
    assert worker.start({"older": 60, "job#0": 50}) == ["job#0"]
    worker.end("job#0")
    assert (worker.add("later"), worker.add("job#1")) == ([], ["older"])
    worker.end("older")
    assert worker.memory.admit("job#1") == []
    assert worker.grow({"job#1": 50, "later": 45}) == ["later"]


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
