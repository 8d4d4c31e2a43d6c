"""Checks each request's key against a copy of the keys in memory."""

import asyncio
import time
from functools import lru_cache

from modelkiln.models.common.errors import Forbidden, NotFound, RateLimited, Unauthenticated
from modelkiln.models.common.settings import Settings
from modelkiln.models.store.records.keys import RANKS, Key, Keys, KeyScope, key_sha256
from modelkiln.service.access.locality import check_caller
from modelkiln.service.http.bodies import Headers

REMEMBERED_CALLERS = 256


class Authenticator:
    """Finds a request's key, and holds it to its rate."""

    def __init__(self, keys: Keys, settings: Settings) -> None:
        self._keys, self._settings = keys, settings
        self._due: dict[str, float] = {}
        self._adopt(keys.all())
        self._check_caller = lru_cache(REMEMBERED_CALLERS)(self._check_headers)

    def _adopt(self, keys: list[Key]) -> None:
        self._by_hash = {key.sha256: key for key in keys}
        self._by_header: dict[bytes, Key] = {}

    async def refresh(self) -> None:
        keys = await asyncio.to_thread(self._keys.all)
        if keys and keys != list(self._by_hash.values()):
            self._adopt(keys)

    def authenticate(self, headers: Headers) -> Key | None:
        """The request's key, after counting the request against its rate."""
        key = self.key_of(headers)
        if key and key.rate:
            self._limit_rate(key.id, key.rate)
        return key

    def key_of(self, headers: Headers) -> Key | None:
        """The request's key; None while the service has no keys."""
        if not self._by_hash:
            self._check_caller(headers.get(b"host", b""), headers.get(b"origin"))
            return None
        header = headers.get(b"authorization", b"")
        return self._by_header.get(header) or self._look_up(header)

    def _check_headers(self, host: bytes, origin: bytes | None) -> None:
        site = None if origin is None else origin.decode("latin-1")
        check_caller(host.decode("latin-1"), site, self._settings)

    def _look_up(self, header: bytes) -> Key:
        scheme, _, secret = header.partition(b" ")
        if scheme.lower() != b"bearer" or not secret.strip():
            raise Unauthenticated(
                "This service needs a key. Send the header 'Authorization: Bearer KEY'; its operator makes "
                "one with `modelkiln keys create`.",
                code="missing_key",
            )
        key = self._by_hash.get(key_sha256(secret.strip()))
        if not key or key.revoked_at:
            raise Unauthenticated(f"The key {'was revoked' if key else 'is not known'}.", code="invalid_key")
        if len(self._by_header) < REMEMBERED_CALLERS:
            self._by_header[header] = key
        return key

    def _limit_rate(self, key_id: str, rate: float) -> None:
        """A leaky bucket: each request moves the key's due time on, and a second's worth may come at once."""
        now = time.monotonic()
        due = max(self._due.get(key_id, now), now)
        early = due - now - max(0, 1 - 1 / rate)
        if early > 1e-9:
            raise RateLimited(f"The key is limited to {rate:g} requests a second. Slow down.", early)
        self._due[key_id] = due + 1 / rate


def is_restricted(key: Key | None) -> bool:
    """Whether the caller may see no cell of any training data."""
    return key is not None and key.scope == "predict"


def permit(key: Key | None, needed: KeyScope | None) -> None:
    """Refuse a key whose scope is too narrow. A route that declares no scope needs `admin`."""
    if not key or RANKS[key.scope] >= RANKS[needed or "admin"]:
        return
    if needed is None:
        raise NotFound("There is no such route for this method. /docs lists them.", code="unknown_route")
    raise Forbidden(
        f"This needs a key of the scope `{needed}`, and yours has `{key.scope}`.", code="wrong_scope"
    )
