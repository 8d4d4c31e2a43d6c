"""Recorded answers and their outcomes, in both databases."""

import asyncio
import time
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from sqlalchemy import func, select

from modelkiln.models.common.names import Reference
from modelkiln.models.common.outage import Outage
from modelkiln.models.live.answers import Answers, Outcomes
from modelkiln.models.store import tables
from modelkiln.models.store.backup import back_up, restore
from modelkiln.service.inference.metrics import Metrics
from modelkiln.service.inference.recorder import Recorder
from support.stores import open_store, unpack_released_store

FIRST, DAY = Reference("kinds", 1), 86_400


def answer(store, ids, label, days_ago=0):
    values = np.tile([label, 1 - label, label], (len(ids), 1))
    store.answers.add(FIRST, Answers(ids, np.full(len(ids), time.time() - days_ago * DAY), values).blocks())


def judge(store, ids, actual):
    outcomes = Outcomes(ids, {1: np.full((len(ids), 1), actual)}, [])
    return store.performances.add_outcomes("kinds", outcomes).matched


def seen(store):
    found = store.performances.of_all().get(FIRST)
    return found and (found.rows, found.metrics["accuracy"])


def blocks(store, table):
    with store.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_an_outcome_judges_the_latest_answer_until_it_expires(store, tmp_path):
    ids = [f"customer-{number}" for number in range(40)]
    for each in ids:
        answer(store, [each], 0, days_ago=30)
    assert blocks(store, tables.answers) < 16
    assert (judge(store, [*ids, "nobody"], 0), seen(store)) == (40, (40, 1))
    assert (judge(store, ids[:10], 1), seen(store)) == (10, (40, 0.75))
    answer(store, ids[:10], 1)
    answer(store, ids[:10], 0, days_ago=1)  # from a server that was slow to store them
    assert seen(store) == (40, 0.75)
    assert (judge(store, ids[:10], 1), seen(store)) == (10, (50, 0.8))

    back_up(store, tmp_path / "backup.zip")
    with open_store(tmp_path / "restored") as restored:
        restore(restored, tmp_path / "backup.zip")
        assert (seen(restored), judge(restored, ids, 0)) == ((50, 0.8), 40)

    store.answers.expire(timedelta(days=29))
    assert (seen(store), judge(store, ids, 1)) == ((10, 1), 10)
    store.changes.delete("kinds")
    answer(store, ids, 0)  # one that was on its way
    assert (blocks(store, tables.answers), blocks(store, tables.outcomes), seen(store)) == (0, 0, None)
    if store.database.engine.name == "sqlite":
        assert b"customer-" not in (tmp_path / "store/modelkiln.sqlite").read_bytes()


class Loaded(SimpleNamespace):
    """As much of a scorer as the recorder needs."""

    __hash__ = object.__hash__


def test_answers_wait_out_an_outage_within_a_bound(tmp_path, monkeypatch):
    def away(*_):
        raise Outage("The database is away.", "a test")

    async def record(store, recorder, scorer):
        outputs = {"prediction": np.array(["a"], object), "probabilities": np.array([[0.9, 0.1]])}
        with monkeypatch.context() as patch:
            patch.setattr(store.answers, "add", away)
            for number in range(100):
                recorder.add(scorer, [str(number)], outputs)
                with pytest.raises(Outage):
                    await recorder.save()
        await recorder.save()
        recorder.add(scorer, ["odd"], outputs | {"prediction": np.array([["a"]], object)})
        await recorder.save()  # it can never be stored, and holds up no other
        recorder.add(scorer, ["later"], outputs)
        await recorder.save()

    with open_store(unpack_released_store(tmp_path)) as store:
        version, metrics = store.registry.version(FIRST), Metrics()
        scorer = Loaded(version=version, manifest=version.manifest)
        asyncio.run(record(store, Recorder(store.answers, 10_000, metrics), scorer))
        recorded = metrics.recorded_answers[FIRST]
        assert 10 < recorded == 102 - metrics.dropped_answers[FIRST] < 50
        assert judge(store, [*map(str, range(100)), "later"], 0) == recorded


def test_a_repeated_answer_is_recorded_once_even_if_it_was_dropped_at_first(tmp_path):
    async def record(recorder, scorer):
        outputs = {"prediction": np.array(["a"], object), "probabilities": np.array([[0.9, 0.1]])}
        recorder.add(scorer, ["filler"], outputs)
        for _ in range(3):
            recorder.add(scorer, ["repeated"], outputs, b"digest")
            await recorder.save()

    with open_store(unpack_released_store(tmp_path)) as store:
        version, metrics = store.registry.version(FIRST), Metrics()
        scorer = Loaded(version=version, manifest=version.manifest)
        asyncio.run(record(Recorder(store.answers, 1, metrics), scorer))
        assert (metrics.dropped_answers[FIRST], metrics.recorded_answers[FIRST]) == (1, 2)
        assert judge(store, ["repeated"], 0) == 1
