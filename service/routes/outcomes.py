"""What came true, and how the versions did on it."""

import asyncio
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.names import LIVE, Reference
from modelkiln.models.common.types import CSV, JSON
from modelkiln.models.live.answers import Outcomes
from modelkiln.models.live.performance import LiveComparison, Performance, PeriodLength
from modelkiln.models.store.records.performance import OutcomeCounts
from modelkiln.service.context import Context, Shared
from modelkiln.service.http import bodies
from modelkiln.service.http.forms import field_values
from modelkiln.service.processes.outcome_upload import OutcomeFields, OutcomeList, read_file, read_json
from modelkiln.service.routes.datasets import receive_form, required_file
from modelkiln.service.routes.models import Number
from modelkiln.service.routes.openapi import Body

Period = Annotated[PeriodLength | None, Query(description="By default a day, or a week past two months.")]
Against = Annotated[int | None, Query(ge=1, lt=10**9, description="By default the live version.")]
BODIES = {"add_outcomes": Body(json=OutcomeList, form=OutcomeFields, raw=(CSV,))}

router = APIRouter(prefix="/models", tags=["Models"])


async def _receive(
    request: Request, context: Context, folder: Path, versions: dict[int, Manifest]
) -> Outcomes:
    headers, limits = dict(request.headers.raw), context.settings
    media, fields = bodies.media_type(headers), OutcomeFields()
    if media in (JSON, CSV):
        setting = "max_body_bytes" if media == JSON else "max_upload_bytes"
        file = await bodies.spool(bodies.chunks(request.receive, headers, limits, setting), folder / "body")
    elif media == bodies.MULTIPART:
        form = await receive_form(request, context, folder, "file", example="outcomes.csv")
        file = required_file(form, "outcomes.csv")
        fields = OutcomeFields.parse(field_values(OutcomeFields, form.fields))
    else:
        raise bodies.unsupported(media, "Send JSON, as `curl --json` does, or a file: -F file=@outcomes.csv.")
    if media == JSON:
        return await context.pipeline.pool_for(file.stat().st_size).run(read_json, file, limits, versions)
    # A small file may unpack to much, and must not hold up small predictions.
    return await context.upload_pool.run(read_file, file, fields, limits, versions)


@router.post("/{name}/outcomes")
async def add_outcomes(name: str, request: Request, context: Shared) -> OutcomeCounts:
    """Say what came true. An outcome judges each version's latest recorded answer for its id."""
    performances = context.store.performances
    await context.siblings.ask_all("answers")
    versions = await asyncio.to_thread(performances.versions_to_judge, name)
    with context.store.scratch.folder() as folder:
        outcomes = await _receive(request, context, folder, versions)
    return await asyncio.to_thread(performances.add_outcomes, name, outcomes)


@router.get("/{name}/versions/{number}/performance")
def get_performance(name: str, number: Number, context: Shared, period: Period = None) -> Performance:
    """A version's metrics on the answers that have an outcome, from all servers."""
    return context.store.performances.of(context.store.registry.version(Reference(name, number)), period)


@router.get("/{name}/versions/{number}/comparison")
def get_comparison(name: str, number: Number, context: Shared, against: Against = None) -> LiveComparison:
    """Which of two versions did better on the same outcomes, and how sure that is."""
    version, other = (context.store.registry.version(Reference(name, n)) for n in (number, against or LIVE))
    return context.store.performances.compare(version, other)
