"""The record of who did what. An entry is written in the transaction of its change."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection, insert, select

from modelkiln.models.common.logs import ACTOR
from modelkiln.models.store.database import Database, Page, newest_first
from modelkiln.models.store.tables import audit, now

Action = Literal[
    "upload",
    "delete_dataset",
    "train",
    "score",
    "cancel",
    "delete_job",
    "publish",
    "import",
    "promote",
    "set_alias",
    "canary",
    "shadow",
    "delete_alias",
    "rollback",
    "delete_version",
    "delete_model",
    "create_key",
    "revoke_key",
]


class AuditEntry(BaseModel):
    time: datetime
    actor: str = Field(description="A key's id and name, `anonymous` without keys, or `command line`.")
    request_id: str | None
    action: Action
    subject: str = Field(description="A model, a version, an alias, or the id of a dataset or a key.")
    job: str | None


def record(connection: Connection, action: Action, subject: str, job: str | None = None) -> None:
    """Add an entry for the current actor."""
    who, request_id = ACTOR.get()
    entry = {"actor": who, "request_id": request_id, "action": action, "subject": subject, "job": job}
    connection.execute(insert(audit).values(time=now(), **entry))


def audit_page(database: Database, limit: int, cursor: str | None) -> Page[AuditEntry]:
    with database.read() as connection:
        rows, following = newest_first(connection, select(audit), audit.c.position, limit, cursor)
    return Page(items=[AuditEntry(**row._mapping) for row in rows], next=following)
