"""What passes between the server and the process that checks an uploaded model."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.types import Label
from modelkiln.models.jobs.job import Comparison
from modelkiln.models.store.records.registry import Version

REPORT_FILE = "report_data.npz"
"""Left beside the model's file, if it was measured."""


@dataclass
class LiveFiles:
    """The live version, with which the new one is compared on the reference."""

    version: Version
    onnx: Path
    seen: Path | None


@dataclass
class ImportSpec:
    """What came with the file."""

    classes: list[Label] | None = None
    categories: dict[str, list[Label]] = field(default_factory=dict)
    reference: Path | None = None
    targets: list[str] = field(default_factory=list)
    live: LiveFiles | None = None


class Verdict(BaseModel):
    manifest: Manifest
    comparison: Comparison | None = None
