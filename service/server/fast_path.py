"""Answers the commonest request straight from its connection, since a task and ASGI are a third of its cost.

That is a short request for a model that is loaded, once it has arrived whole. Any other is declined, a faulty
one too, and goes to the application, which starts over with it and words the error.
"""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from starlette.responses import Response

from modelkiln.models.common.types import Batch, count_rows
from modelkiln.service.context import Context
from modelkiln.service.http.bodies import JSON
from modelkiln.service.inference.encoding import written
from modelkiln.service.protocols.native import INLINE_CELLS, SMALL_BYTES, NotAtOnce, refuse
from modelkiln.service.routes.inference import inference_call
from modelkiln.service.server.uvicorn_cycle import Exchange

Start = Callable[[Exchange, Any], None]
"""Runs an ASGI application for that request."""


def take(context: Context, exchange: Exchange, start: Start) -> bool:
    started, size = perf_counter(), len(exchange.body)
    if size > SMALL_BYTES or size > context.settings.max_body_bytes:
        return False
    call = inference_call(context, exchange.scope, exchange.receive)  # type: ignore[arg-type]
    if not call or call.accepted() != JSON or b"content-encoding" in call.headers:
        return False
    try:
        context.admission.enter()
        call.key = context.gate.key_of(call.headers)
        served, work = call.work_at_once(bytes(exchange.body))
        call.screen(served, work)
        foreign = served.scorer.manifest.imported  # its answers may be of any size
        batcher, rows = served.batcher(call.route, work), count_rows(work.batch)
        if foreign or not batcher.joins(rows) or rows * batcher.row_values > INLINE_CELLS:
            raise NotAtOnce
        context.gate.count(call.key)  # last, so that a declined request is not counted twice
    except Exception:
        call.close()
        return False

    def answer(outputs: Batch | Exception) -> None:
        call.close()
        try:
            if isinstance(outputs, Exception):
                raise outputs
            body, headers = written(call.result(served, work, outputs), JSON)
        except Exception as error:
            start(exchange, partial(refuse, call, error, started))
            return
        context.metrics.count_success(call.model, call.route, perf_counter() - started)
        if not exchange.answer_at_once(body, headers):
            start(exchange, Response(body, 200, {name.decode(): value.decode() for name, value in headers}))

    batcher.submit(work, rows, answer)
    return True


def shortcut_of(context: Context) -> Callable[[Exchange, Start], bool] | None:
    """There is none where answers get more headers."""
    return None if context.settings.cors_origins or context.settings.log_inference else partial(take, context)
