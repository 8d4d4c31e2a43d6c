"""Changes to the registry. Each answers once this server predicts accordingly."""

import asyncio
from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Path, Query, Request

from modelkiln.models.common.errors import Conflict, Unavailable
from modelkiln.models.common.names import NAME, Reference
from modelkiln.models.live.trials import Trials, VersionNumber
from modelkiln.models.store.blobs import DAMAGED
from modelkiln.models.store.records.registry import RegisteredModel
from modelkiln.service.context import Context, Shared
from modelkiln.service.http.bodies import read_small_json
from modelkiln.service.routes.models import Number
from modelkiln.service.routes.openapi import Body

NewName = Annotated[str, Path(pattern=f"^{NAME}$")]
Expected = Annotated[
    int | None,
    Query(alias="from", ge=1, lt=10**9, description="Change nothing unless the alias is at this version."),
]
Result = TypeVar("Result")

router = APIRouter(prefix="/models", tags=["Models"])


class AliasTarget(Trials):
    version: VersionNumber


BODIES = {"set_alias": Body(json=AliasTarget)}


async def _apply(context: Context, change: Callable[..., Result], *arguments: object) -> Result:
    """Change the registry, and wait until every process of this server has caught up."""
    result = await asyncio.to_thread(change, *arguments)
    await context.publish_changes()
    return result


async def _require_working(context: Context, name: str, number: int) -> None:
    """Refuse a version that cannot be served, before an alias leaves one that can."""
    version = await asyncio.to_thread(context.store.registry.version, Reference(name, number))
    try:
        # It may be in memory from before the damage, but other servers and a restart need the file.
        await asyncio.to_thread(context.store.blobs.verify, version.files.onnx_blob)
        await context.cache.get(f"{name}:{number}")
    except Unavailable as error:
        if error.code != DAMAGED:
            raise
        raise Conflict(
            f"Version {number} is damaged, so the alias stays where it is. {error.detail} Choose another "
            "version, or delete this one; a rollback skips deleted versions.",
            code=DAMAGED,
        ) from None


@router.put("/{name}/aliases/{alias}")
async def set_alias(
    name: str, alias: NewName, request: Request, context: Shared, expected: Expected = None
) -> RegisteredModel:
    """Point an alias at a version. `live` is the one that a bare name means. A damaged version is refused.

    `canary` and `shadow` put other versions on trial. A call without them ends the alias's trials.
    """
    target = AliasTarget.parse(await read_small_json(request, context.settings))
    for number in target.version, *target.versions().values():
        await _require_working(context, name, number)
    return await _apply(
        context, context.store.changes.set_alias, name, alias, target.version, target, expected
    )


@router.delete("/{name}/aliases/{alias}", status_code=204)
async def remove_alias(name: str, alias: NewName, context: Shared) -> None:
    """Remove an alias. The version stays."""
    await _apply(context, context.store.changes.remove_alias, name, alias)


@router.post("/{name}/rollback")
async def roll_back(name: str, context: Shared, expected: Expected = None) -> RegisteredModel:
    """Move `live` back to where it last pointed. A further call goes further back, unless `from` is given."""
    changes = context.store.changes
    while True:  # another call may move `live` while the version is checked
        number = await asyncio.to_thread(changes.rollback_target, name, expected)
        await _require_working(context, name, number)
        if model := await _apply(context, changes.roll_back, name, number, expected):
            return model


@router.delete("/{name}/versions/{number}", status_code=204)
async def delete_version(name: str, number: Number, context: Shared) -> None:
    """Delete a version, unless an alias points at it or has it on trial. Its number is never used again."""
    await _apply(context, context.store.changes.delete_version, name, number)


@router.delete("/{name}", status_code=204)
async def delete_model(name: str, context: Shared) -> None:
    """Delete a model's versions, aliases, answers and jobs, unfinished ones too. Its numbers stay taken."""
    await _apply(context, context.store.changes.delete, name)
