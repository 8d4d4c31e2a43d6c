"""How far to trust a version: its report, and its drift."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.names import Reference
from modelkiln.models.monitoring.drift_test import Drift, detect_drift
from modelkiln.service.context import Shared
from modelkiln.service.report import POLICY
from modelkiln.service.routes.models import Number

router = APIRouter(prefix="/models/{name}/versions/{number}", tags=["Models"])


@router.get("/report", response_class=HTMLResponse)
async def get_report(name: str, number: Number, context: Shared) -> Response:
    """The version's report, as one self-contained page. The first call waits until it is drawn."""
    version = await asyncio.to_thread(context.store.registry.version, Reference(name, number))
    return HTMLResponse(await context.reports.page(version), headers={"Content-Security-Policy": POLICY})


@router.get("/drift")
async def get_drift(name: str, number: Number, context: Shared) -> Drift:
    """Compare the latest rows that any server scored with the training rows."""
    manifest = (await asyncio.to_thread(context.store.registry.version, Reference(name, number))).manifest
    if not manifest.profile:
        cause = "it takes no rows" if manifest.operations == ["sample"] else "its training rows are not known"
        raise Invalid(f"This version has no drift, since {cause}.", code="unsupported_operation")
    await context.siblings.ask_all("traffic")
    drift = await asyncio.to_thread(context.store.traffic.drift, name, number)
    return drift or await asyncio.to_thread(detect_drift, manifest.signature, manifest.profile, [])
