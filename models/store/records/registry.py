"""Reads models, their numbered versions and their aliases."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Row, select

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import NotFound, did_you_mean, listing, quote
from modelkiln.models.common.names import LIVE, Reference
from modelkiln.models.jobs.job import Promotion
from modelkiln.models.live.trials import AliasTrials, Canary, Trials
from modelkiln.models.store.database import Database, Page, newest_first
from modelkiln.models.store.tables import aliases, registry_revision, versions


class RegisteredModel(BaseModel):
    name: str
    versions: list[int]
    aliases: dict[str, int]
    trials: dict[str, Trials] = Field(description="The canary and the shadow of each alias that has one.")


@dataclass
class Files:
    """The blobs of a version, under the names of their columns."""

    onnx_blob: str
    onnx_bytes: int
    pickle_blob: str | None = None
    seen_blob: str | None = None
    """The fingerprints of its training rows, by which `if_better` leaves them out."""
    evidence_blob: str | None = None
    """Its `ReportData`."""


@dataclass
class Version:
    model: str
    number: int
    manifest: Manifest
    files: Files
    promotion: Promotion
    created_at: datetime


def _version(row: Row[Any]) -> Version:
    files = Files(row.onnx_blob, row.onnx_bytes, row.pickle_blob, row.seen_blob, row.evidence_blob)
    manifest, promotion = Manifest(**row.manifest), Promotion(**row.promotion)
    return Version(row.model, row.number, manifest, files, promotion, row.created_at)


def _trials(alias: Row[Any]) -> Trials:
    canary = Canary(version=alias.canary, share=alias.share) if alias.canary else None
    return Trials(canary=canary, shadow=alias.shadow)


def _matches(reference: Reference) -> Any:
    """The condition on `versions` that picks the version which a reference names."""
    number: Any = reference.version
    if isinstance(number, str):
        alias = select(aliases.c.version).where(aliases.c.model == reference.model, aliases.c.name == number)
        number = alias.scalar_subquery()
    return (versions.c.model == reference.model) & (versions.c.number == number)


def find_version(connection: Connection, reference: Reference) -> Version | None:
    row = connection.execute(select(versions).where(_matches(reference))).first()
    return _version(row) if row else None


def get_version(connection: Connection, reference: Reference) -> Version:
    return find_version(connection, reference) or _raise_not_found(connection, reference)


def find_model(connection: Connection, name: str) -> RegisteredModel:
    numbers = connection.scalars(
        select(versions.c.number).where(versions.c.model == name).order_by("number")
    ).all()
    if not numbers:
        known = connection.scalars(select(versions.c.model).distinct().limit(1000))
        cure = did_you_mean(name, known) or " POST /train makes one, and GET /models lists them."
        raise NotFound(f"There is no model {quote(name)}.{cure}", code="unknown_model")
    rows = connection.execute(select(aliases).where(aliases.c.model == name)).all()
    return RegisteredModel(
        name=name,
        versions=numbers,
        aliases={row.name: row.version for row in rows},
        trials={row.name: _trials(row) for row in rows if row.canary or row.shadow},
    )


def _raise_not_found(connection: Connection, reference: Reference) -> NoReturn:
    model = find_model(connection, reference.model)
    kind = "alias" if isinstance(reference.version, str) else "version"
    raise NotFound(
        f"The model {quote(model.name)} has no {kind} {quote(reference.version)}. Its versions are "
        f"{listing(reversed(model.versions))}; name one as {model.name}:{model.versions[-1]}.",
        code=f"unknown_{kind}",
    )


class Registry:
    def __init__(self, database: Database) -> None:
        self._database = database

    def revision(self) -> int:
        """A number that grows with every change to the registry."""
        with self._database.read() as connection:
            return int(connection.execute(select(registry_revision)).scalar_one())

    def all_versions(self) -> set[Reference]:
        with self._database.read() as connection:
            return {
                Reference(*row) for row in connection.execute(select(versions.c.model, versions.c.number))
            }

    def trials(self) -> dict[Reference, AliasTrials]:
        """Every alias that has a canary or a shadow."""
        query = select(aliases).where(aliases.c.canary.is_not(None) | aliases.c.shadow.is_not(None))
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        return {Reference(row.model, row.name): AliasTrials(row.version, _trials(row)) for row in rows}

    def model(self, name: str) -> RegisteredModel:
        with self._database.read() as connection:
            return find_model(connection, name)

    def models(self, limit: int, cursor: str | None) -> Page[RegisteredModel]:
        """A page of the models, in the order of their names."""
        names = select(versions.c.model).distinct().where(versions.c.model > (cursor or "")).order_by("model")
        with self._database.read() as connection:
            found = connection.scalars(names.limit(limit + 1)).all()
            items = [find_model(connection, name) for name in found[:limit]]
        return Page(items=items, next=items[-1].name if len(found) > limit else None)

    def resolve(self, reference: Reference) -> int:
        with self._database.read() as connection:
            number = connection.scalar(select(versions.c.number).where(_matches(reference)))
            return int(number or _raise_not_found(connection, reference))

    def version(self, reference: Reference) -> Version:
        with self._database.read() as connection:
            return get_version(connection, reference)

    def versions(self, model: str, limit: int, cursor: str | None) -> tuple[list[Version], str | None]:
        with self._database.read() as connection:
            find_model(connection, model)
            query = select(versions).where(versions.c.model == model)
            rows, following = newest_first(connection, query, versions.c.number, limit, cursor)
        return [_version(row) for row in rows], following

    def live(self, model: str) -> Version | None:
        with self._database.read() as connection:
            return find_version(connection, Reference(model, LIVE))
