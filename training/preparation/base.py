"""Gets a `fine_tune` job the network that it starts from."""

import numpy as np

from modelkiln.models.catalog.networks import FineTune
from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.base_version import base_image_shape
from modelkiln.models.pretrained.listing import find_encoder
from modelkiln.training.core.contract import Base
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.pretrained.loading import load_network
from modelkiln.training.pretrained.pictures import VisionTransformer


def open_base(spec: JobSpec, monitor: Monitor) -> Base | None:
    """The version or the encoder that `params.base` names. Other algorithms have none."""
    if spec.recipe.algorithm != FineTune.name:
        return None
    if spec.base:
        shape = base_image_shape(spec.base.name, spec.base.manifest)
        if shape != spec.plan.image_shape:
            raise Invalid(
                f"`params.base`: {quote(spec.base.name)} takes images of shape {shape}, and these have "
                f"{spec.plan.image_shape}.",
                code="unsuitable_base",
            )
        return spec.base
    entry = find_encoder(spec.encoders.entries, spec.plan.encoders[0], "params.base")
    with monitor.clock_stopped():
        network = load_network(spec.encoders, entry, monitor.progress)
    assert isinstance(network, VisionTransformer)
    return network


def seen_by_base(spec: JobSpec) -> Array:
    """The fingerprints of the rows that the job's base version learned from, as far as they are known."""
    return np.load(spec.base.seen) if spec.base and spec.base.seen else np.empty(0, np.uint64)


def new_to_base(test: Rows | None, spec: JobSpec, monitor: Monitor) -> Rows | None:
    """The test rows, without those that the base version learned from, which would flatter the model."""
    if not (test and spec.base):
        return test
    new = np.flatnonzero(~np.isin(test.fingerprints(), seen_by_base(spec)))
    base, seen = quote(spec.base.name), len(test) - len(new)
    if not len(new):
        message = f"{base} learned from all the test images, so the test metrics flatter the model."
        monitor.warn("tested_on_seen_rows", f"{message} Give new images as `test_dataset`.")
        return test
    if seen:
        message = f"{base} learned from {seen:,} of the {len(test):,} test images, so those were left out."
        monitor.warn("seen_by_base", message)
    return test.take(new)
