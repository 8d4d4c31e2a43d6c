"""Stores for tests that need no server."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store


def open_store(folder, **settings):
    return closing(Store(Settings(data_dir=folder, **settings)))


def unpack_released_store(folder):
    """Return the data folder of a store with two datasets, a key and some models, `kinds` among them.

    `kinds` has the versions 1, as `first`, and 2, as `live`. `waiting` has a queued job and no version.
    """
    shutil.unpack_archive(Path(__file__).parents[1] / "stores/0003.zip", folder)
    return folder / "store"


def answer_to(service, request):
    """A successful answer: its JSON, or else its text."""
    reply = service.http.request(**request)
    assert reply.status_code == 200, reply.text[:1000]
    return reply.json() if reply.headers["content-type"] == "application/json" else reply.text


def assert_holds(now, then):
    """Compare an answer with one that an earlier release gave. An object may have gained fields."""
    if isinstance(then, dict):
        for name in then.keys() - {"provider"}:
            assert_holds(now[name], then[name])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, rel=1e-4, abs=1e-6) if isinstance(then, float) else then)
