"""Health, metrics, the audit record and the catalog."""

import asyncio
import contextlib
import inspect
from datetime import timedelta
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from modelkiln.models.catalog import CATALOG
from modelkiln.models.common.outage import Outage
from modelkiln.models.common.types import Operation, TaskName
from modelkiln.models.pretrained.listing import EncoderEntry
from modelkiln.models.store.database import Page
from modelkiln.models.store.records.audit import AuditEntry, audit_page
from modelkiln.service.context import Shared
from modelkiln.service.inference.metrics import Exposition
from modelkiln.service.routes import PAGE, Cursor, Limit

router = APIRouter(tags=["Operation"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class AlgorithmView(BaseModel):
    name: str
    description: str
    tasks: list[TaskName]
    operations: list[Operation]
    weighs_rows: bool = Field(
        description="Whether it takes `weight`. Every regression takes several targets."
    )
    params: dict[str, Any] = Field(description="A JSON Schema.")


@router.get("/health/live")
async def live() -> Health:
    """Check that the process answers."""
    return Health()


@router.get("/health/ready")
def ready(context: Shared) -> Health:
    """Check that the process answers, and can reach its database and its files."""
    context.store.check()
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(context: Shared) -> Response:
    """The metrics for Prometheus, summed over this server's processes."""
    jobs, drifts, performances = None, {}, {}
    with contextlib.suppress(Outage):  # the other metrics matter most when the database is away
        jobs = await asyncio.to_thread(context.store.jobs.count_by_status)
        drifts = await asyncio.to_thread(context.store.traffic.active, timedelta(days=1))
        performances = await asyncio.to_thread(context.store.performances.of_all)
    exposition = Exposition(await context.siblings.ask_all("metrics"), jobs, drifts, performances)
    return Response(await asyncio.to_thread(exposition.text), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/audit")
def list_audit(context: Shared, limit: Limit = PAGE, cursor: Cursor = None) -> Page[AuditEntry]:
    """List who trained, promoted or deleted what, newest first."""
    return audit_page(context.store.database, limit, cursor)


@router.get("/algorithms")
def list_algorithms() -> Page[AlgorithmView]:
    """List every algorithm, with its parameters."""
    items = [
        AlgorithmView(
            name=name,
            description=inspect.getdoc(entry) or "",
            tasks=list(entry.tasks),
            operations=list(entry.operations),
            weighs_rows=entry.weighs_rows,
            params=entry.model_json_schema(),
        )
        for name, entry in CATALOG.items()
    ]
    return Page(items=items, next=None)


@router.get("/encoders")
def list_encoders(context: Shared) -> Page[EncoderEntry]:
    """List the pretrained encoders that `preprocess.encoder` may name."""
    return Page(items=context.encoders, next=None)
