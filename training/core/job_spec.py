"""What passes between the worker and the child process that fits. Both ways it is JSON."""

from pathlib import Path

from pydantic import BaseModel, Field

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import Notice
from modelkiln.models.jobs.job import Comparison, JobError
from modelkiln.models.jobs.plan import Plan
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.monitoring.metrics import METRICS, Metric
from modelkiln.models.pretrained.store import EncoderStore

ARTIFACT_FILES = "model.onnx", "model.pickle", "seen.npy", "report_data.npz"
"""In the order in which `Store.publish` takes them."""
OUTCOME_FILE = "outcome.json"


class LocalDataset(BaseModel):
    path: Path
    sha256: str


class LiveVersion(BaseModel):
    """The live version, whose inputs a new one keeps, and with which it is compared."""

    number: int
    manifest: Manifest
    onnx: Path | None = None
    """Only where `promote` asks for a comparison."""
    seen: Path | None = None


class BaseVersion(BaseModel):
    """The version that `fine_tune` starts from."""

    name: str
    """As `name:3`."""
    manifest: Manifest
    onnx: Path
    seen: Path | None


class JobSpec(BaseModel):
    """All that a fit needs to know of its job."""

    recipe: Recipe
    plan: Plan
    dataset: LocalDataset
    test_dataset: LocalDataset | None
    joined_sha256: list[str] = Field(default_factory=list)
    """The hashes of the datasets of which `dataset` was made, if it was given as a list."""
    live: LiveVersion | None = None
    base: BaseVersion | None = None
    encoders: EncoderStore = EncoderStore()
    threads: int
    folder: Path
    """Where the child leaves its files, the outcome last."""

    @property
    def metric(self) -> Metric | None:
        """What models are compared by, for a supervised task."""
        return METRICS[self.plan.metric] if self.plan.metric else None


class Ending(BaseModel):
    """What any child process of a worker leaves in `OUTCOME_FILE`."""

    error: JobError | None = None


class Outcome(Ending):
    """How a fit ended: with a manifest, or with an error."""

    manifest: Manifest | None = None
    comparison: Comparison | None = None
    warnings: list[Notice] = Field(default_factory=list)
    history: list[dict[str, float | None]] = Field(default_factory=list)
