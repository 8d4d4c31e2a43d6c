"""Starts an inference call straight from its connection, without a task.

A task and its turn of the event loop cost a good part of a small request. The call itself is the one that the
application would make, so its checks, errors and metrics are the same.
"""

import asyncio
from collections.abc import Coroutine
from contextvars import copy_context
from functools import partial
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware

from modelkiln.service.context import Context
from modelkiln.service.routes.inference import inference_call
from modelkiln.service.server.uvicorn_cycle import Exchange


class FastPath:
    """Takes the inference requests that have arrived whole."""

    def __init__(self, context: Context, cors: CORSMiddleware | None) -> None:
        self._context, self._cors = context, cors

    def take(self, exchange: Exchange) -> bool:
        """Start to answer a request. False if it is not for an inference route."""
        scope: Any = exchange.scope
        send: Any = exchange.send
        if self._cors:
            send = partial(self._cors.send, send=send, request_headers=Headers(scope=scope))
        call = inference_call(self._context, scope, exchange.receive, send)  # type: ignore[arg-type]
        if call is None:
            return False
        if call.is_short(len(exchange.body)):
            call.short_body = bytes(exchange.body)
        if not self._cors:
            call.write_answer = exchange.write_answer
        copy_context().run(_step, self._context.pipeline.serve(call), exchange)
        return True


def _step(coroutine: Coroutine[Any, Any, None], exchange: Exchange, _: object = None) -> None:
    """Run a coroutine until it waits, and again when that wait is over, as Python 3.12's eager tasks do.

    It has no task, so it cannot use `asyncio.timeout` or `asyncio.current_task`.
    """
    try:
        future = coroutine.send(None)
    except StopIteration:
        return
    except BaseException:  # the pipeline answers every error but one in sending; the event loop logs that
        exchange.transport.close()
        raise
    if future is None:  # `asyncio.sleep(0)`
        asyncio.get_running_loop().call_soon(_step, coroutine, exchange)
    else:
        future.add_done_callback(partial(_step, coroutine, exchange))
