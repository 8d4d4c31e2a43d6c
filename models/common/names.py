"""Names, ids and references to a model's version."""

import re
import secrets
from typing import Annotated, NamedTuple

from pydantic import StringConstraints

from modelkiln.models.common.errors import Invalid, quote

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
LIVE = "live"
Name = Annotated[str, StringConstraints(pattern=f"^{NAME}$")]

_REFERENCE = re.compile(rf"({NAME})(?::([0-9]{{1,9}})|@({NAME}))?")


def new_id() -> str:
    """A random id. It starts with an underscore, as no name does."""
    return "_" + secrets.token_hex(12)


class Reference(NamedTuple):
    """A model's version, written as name, name:3 or name@staging."""

    model: str
    version: int | str
    """A number or an alias."""

    @classmethod
    def parse(cls, text: str) -> "Reference":
        match = _REFERENCE.fullmatch(text)
        if not match:
            raise Invalid(
                f"`model`: {quote(text)} is not a model reference. Write name, name:3 or name@staging.",
                code="invalid_request",
            )
        model, number, alias = match.groups()
        return cls(model, int(number) if number else alias or LIVE)
