"""Trials of other versions on an alias's traffic: a canary answers a share of it, and a shadow scores it."""

import hashlib
import random
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Strict
from modelkiln.models.jobs.promotion import what_would_break
from modelkiln.models.live.answers import require_recordable

Role = Literal["canary", "shadow"]
VersionNumber = Annotated[int, Field(strict=True, ge=1, lt=10**9)]


class Canary(Strict):
    version: VersionNumber
    share: float = Field(strict=True, ge=0, le=1)
    """The share of the calls that it answers, such as 0.1."""

    def takes(self, ids: list[str] | None) -> bool:
        """Draw whether it answers a call. With ids, the first decides, alike on every server.

        An id stays with the canary when the share grows, and each canary gets other ids.
        """
        if not ids:
            return random.random() < self.share
        digest = hashlib.blake2b(f"{self.version}:{ids[0]}".encode(), digest_size=6).digest()
        return int.from_bytes(digest) < self.share * 2**48


class Trials(Strict):
    canary: Canary | None = None
    """A version that answers a share of the alias's calls."""
    shadow: VersionNumber | None = None
    """A version that also scores the calls that are recorded, and is never waited for."""

    def versions(self) -> dict[Role, int]:
        """The versions on trial, by their role."""
        canary = self.canary.version if self.canary else None
        roles: dict[Role, int | None] = {"canary": canary, "shadow": self.shadow}
        return {role: number for role, number in roles.items() if number}


class AliasTrials(NamedTuple):
    """The trials of an alias, and the version against which they run."""

    version: int
    trials: Trials


def check_trial(role: Role, number: int, tried: Manifest, alias_number: int, current: Manifest) -> None:
    """Refuse a version as the canary or the shadow of the one that an alias points at."""
    if number == alias_number:
        raise Invalid(f"`{role}` is version {number}, as `version` is. Name another version to try.")
    if difference := what_would_break(tried, current):
        raise Invalid(
            f"`{role}`: version {number} cannot take the calls of version {alias_number}, since "
            f"{difference}. Give it an alias of its own to try it.",
            code="incompatible_version",
        )
    if role == "shadow":
        require_recordable(tried, "`shadow`")
