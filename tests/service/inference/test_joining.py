"""Calls that are decoded, checked, counted and encoded together fare exactly as each does by itself."""

import asyncio
import contextlib
import json
import random

import httpx
import numpy as np
import pytest

from modelkiln.models.common.names import Reference
from modelkiln.models.common.settings import Settings
from modelkiln.models.inference.scorer import UNKNOWN_COST, Scorer
from modelkiln.models.store.records.registry import Files
from modelkiln.models.store.records.registry_changes import add_version
from modelkiln.service.context import Context
from modelkiln.service.routes.inference import inference_call
from support.fits import dataset, train

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 2))
TABLE = {"town": RANDOM.choice(["Ulm", "Gera"], 90), "vip": RANDOM.random(90) < 0.5}
USUAL = {"x0": [0.5, -1, 1.25], "x1": [2, -0.125, 0.0], "town": ["Ulm", "Gera"], "vip": [True, False]}
UNUSUAL = [None, 1e9, -(2**63), "1.5", "", "Kiel", "yes", 1, True, "large", [1], {}]
ROUTES = {"classes": "predict", "numbers": "predict", "axes": "project"}


@pytest.fixture(scope="module")
def models():
    # Of three or more classes, ONNX Runtime's Softmax rounds the last bit by a row's place in memory.
    labels = np.where(X[:, 0] > 0, "high", "low")
    return {
        "classes": train(dataset(X, labels, **TABLE), algorithm="logistic"),
        "numbers": train(dataset(X, X @ [1, 2], **TABLE), algorithm="least_squares"),
        "axes": train(dataset(X, **TABLE), algorithm="pca"),
    }


@contextlib.asynccontextmanager
async def serving(folder, models):
    """The pipeline in this process, so that calls which are gathered arrive in one turn of its loop."""
    context = Context(Settings(data_dir=folder / "data", worker=False), None)
    for name, model in models.items():
        (file := folder / f"{name}.onnx").write_bytes(model.artifacts.onnx)
        with context.store.blobs.putting(file) as blob, context.store.database.write() as connection:
            add_version(connection, name, model.artifacts.manifest, Files(blob, 1), "always")
    keys = [context.store.keys.create(scope)[1] for scope in ("admin", "predict")]
    await context.authenticator.refresh()

    async def app(scope, receive, send):
        await context.pipeline.serve(inference_call(context, scope, receive, send))

    try:
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://localhost"
        ) as client:
            yield context, client, keys
    finally:
        context.pipeline.close()
        context.store.close()


def random_row(draw, odd):
    row = {name: draw.choice(UNUSUAL if draw.random() < odd else values) for name, values in USUAL.items()}
    if draw.random() < odd:
        row = draw.choice([dict.fromkeys(row), dict(list(row.items())[1:])])
    return row


def random_call(draw, model, keys, odd):
    rows = [random_row(draw, odd) for _ in range(draw.choice([1, 1, 1, 2, 5]))]
    fields = {"model": model, "inputs": draw.choice([rows, rows[0], [list(row.values()) for row in rows]])}
    if draw.random() < odd / 2:
        fields["inputs"] = draw.choice([[], {}, [3], [[]]])
    if model != "axes" and draw.random() < 0.3:
        fields["id"] = "town"
    monitor = "off" if draw.random() < 0.2 else "on"
    return fields, {"Authorization": f"Bearer {draw.choice(keys)}", "Modelkiln-Monitor": monitor}


async def outcomes(context, client, model, calls, together):
    """The answers, and the rows that were run, counted for drift and recorded."""
    route, runs = ROUTES[model], context.metrics.batch_rows[model, ROUTES[model]]
    recent = (await context.cache.get(model)).scorer.recent
    recent.take()
    runs.sum = context.metrics.recorded_answers[Reference(model, 1)] = 0

    async def ask(fields, headers):
        # A field that asks for nothing keeps a call from being joined.
        body = fields if together else fields | {"keep": None}
        reply = await client.post(f"/{route}", json=body, headers=headers)
        return reply.status_code, reply.content

    if together:
        replies = await asyncio.gather(*(ask(*call) for call in calls))
    else:
        replies = [await ask(*call) for call in calls]
    await context.pipeline.save_answers()
    counts = np.sum([each.counts for each in recent.take()], axis=0).tolist()
    return replies, runs.sum, counts, context.metrics.recorded_answers[Reference(model, 1)]


@pytest.mark.parametrize("on_threads", [False, True])
def test_calls_in_a_batch_get_what_they_would_get_alone(tmp_path, monkeypatch, models, on_threads):
    cost = UNKNOWN_COST._replace(fixed=0.01 if on_threads else 1e-5, per_row=1e-6)
    monkeypatch.setattr(Scorer, "_measure", lambda *_: cost)
    draw, seen = random.Random(int(on_threads)), set()

    async def main():
        async with serving(tmp_path, models) as (context, client, keys):
            for model in ROUTES:
                runs = context.metrics.batch_rows[model, ROUTES[model]]
                for odd in 0, 0.02, 0.1, 0.3:
                    calls = [random_call(draw, model, keys, odd) for _ in range(24)]
                    alone = await outcomes(context, client, model, calls, together=False)
                    before = sum(runs.counts)
                    assert await outcomes(context, client, model, calls, together=True) == alone
                    assert odd or sum(runs.counts) - before < len(calls) * 2 / 3
                    for answer in (json.loads(body) for _, body in alone[0]):
                        seen.update(each["code"] for each in answer.get("warnings", [answer]))

    asyncio.run(main())
    assert seen >= {"out_of_range", "unseen_category", "empty_row", "no_rows", "invalid_rows"}
