"""API keys. Only their hashes are kept; a key is 256 random bits, so a quick hash is enough."""

import hashlib
import re
import secrets
from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field
from sqlalchemy import insert, select, update

from modelkiln.models.common.errors import NotFound
from modelkiln.models.store.database import Database
from modelkiln.models.store.records.audit import record
from modelkiln.models.store.tables import keys, now

KeyScope = Literal["predict", "train", "admin"]
RANKS: dict[KeyScope, int] = {scope: rank for rank, scope in enumerate(get_args(KeyScope))}
"""A scope includes those of a lower rank."""
KEY_PATTERN = re.compile(r"mk_[0-9a-f]{8}_[0-9a-f]{64}")
POLL_SECONDS = 0.25
"""How often a server looks for changes to the keys and the registry."""


class Key(BaseModel, frozen=True):
    id: str
    name: str | None
    scope: KeyScope
    rate: float | None = Field(description="The most requests a second, in each serving process.")
    created_at: datetime
    revoked_at: datetime | None
    sha256: str = Field(exclude=True)


def key_sha256(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, scope: KeyScope, name: str | None = None, rate: float | None = None) -> tuple[Key, str]:
        """Make a key. Return its record and the key itself, which cannot be shown again."""
        key_id = secrets.token_hex(4)
        secret = f"mk_{key_id}_{secrets.token_hex(32)}"
        adding = insert(keys).values(
            id=key_id, name=name, scope=scope, rate=rate, created_at=now(), sha256=key_sha256(secret.encode())
        )
        with self._database.write() as connection:
            record(connection, "create_key", key_id)
            return Key(**connection.execute(adding.returning(keys)).one()._mapping), secret

    def all(self) -> list[Key]:
        """All keys, oldest first. Revoked ones stay, so revoking the last does not open the service."""
        with self._database.read() as connection:
            return [Key(**row._mapping) for row in connection.execute(select(keys).order_by("position"))]

    def revoke(self, id_or_key: str) -> Key:
        this = (keys.c.id == id_or_key) | (keys.c.sha256 == key_sha256(id_or_key.encode(errors="replace")))
        with self._database.write(from_reserve=True) as connection:
            revoking = update(keys).where(this, keys.c.revoked_at.is_(None)).values(revoked_at=now())
            if key_id := connection.scalar(revoking.returning(keys.c.id)):
                record(connection, "revoke_key", key_id)
            if row := connection.execute(select(keys).where(this)).first():
                return Key(**row._mapping)
        raise NotFound("There is no such key. `modelkiln keys list` shows their ids.", code="unknown_key")
