"""What the folders of a zip say of its pictures: their classes, and which are kept for the test."""

import re
import unicodedata
from typing import NamedTuple

from modelkiln.models.dataset.table import HeldOutFolder

_PART = re.compile(
    r"(?i)(?:.*[\W_])?(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing|s)?)|(?P<val>val(?:id|idation)?)"
    r"|(?P<pred>pred))[\W_]?(?:set|data|images|\d)?"
)


class Place(NamedTuple):
    label: str
    part: str
    """The folder, such as `train` or `test`, that holds the picture; "" if the zip is not divided."""


def places(names: list[str]) -> list[Place]:
    """Each picture's label, the first folder in which the paths differ, and its train or test folder."""
    paths = [unicodedata.normalize("NFC", name).split("/")[:-1] for name in names]
    parts = [""] * len(names)
    while tops := {path[0] for path in paths if path}:
        if not (dividing := _dividing(paths) if len(tops) > 1 else tops):
            break
        for at, path in enumerate(paths):
            if path and path[0] in dividing:
                folder = path.pop(0)
                parts[at] = folder if len(tops) > 1 or _role(folder) else parts[at]
    labels = [path[0] if path else "" for path in paths]
    if dividing := _dividing([path[1:] for path in paths]):  # as in cat/train and cat/test
        parts = [
            path[1] if path[1:] and path[1] in dividing else part
            for path, part in zip(paths, parts, strict=True)
        ]
    # test/unknown/1.png has a folder only because loaders demand one.
    learned = {label for label, part in zip(labels, parts, strict=True) if _role(part) == "train"}
    unlabelled = {part for part in set(parts) if _role(part) in ("test", "pred") and len(learned) > 1}
    for part in list(unlabelled):
        own = {label for label, other in zip(labels, parts, strict=True) if other == part} - {""}
        if len(own) > 1 or own & learned:
            unlabelled.remove(part)
    return [
        Place("" if part in unlabelled else label, part) for label, part in zip(labels, parts, strict=True)
    ]


def find_test_folder(parts: list[str], labelled: list[bool]) -> HeldOutFolder | None:
    """The test folder, or else the one for validation. Where others have labels, it needs some too."""
    usable = labelled if any(labelled) else [True] * len(parts)
    for role in ("test", "val"):
        folders = {part for part in set(parts) if _role(part) == role}
        if {part in folders for part, counts in zip(parts, usable, strict=True) if counts} == {True, False}:
            return HeldOutFolder(min(folders), [row for row, part in enumerate(parts) if part in folders])
    return None


def _dividing(paths: list[list[str]]) -> set[str]:
    """The top folders that divide the pictures. `test` beside `control` is a class, and so is `not_valid`."""
    inner: dict[str, set[str]] = {}
    for path in filter(None, paths):
        inner.setdefault(path[0], set()).update(path[1:2])
    roles = set(map(_role, inner))
    if "train" in roles and len(roles - {None}) > 1:
        return set(inner)
    if None not in roles and all(inner.values()):
        return set(inner) if len(roles) > 1 or roles == {"train"} else set()
    # The classes lie at the top, and again within test/.
    return {folder for folder, within in inner.items() if _role(folder) and len(within & inner.keys()) > 1}


def _role(folder: str) -> str | None:
    found = _PART.fullmatch(folder[-100:])
    return found.lastgroup if found else None
