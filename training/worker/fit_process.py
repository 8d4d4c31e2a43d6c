"""The process that runs one fit. The fork server imports this module, and so all but torch."""

import io
import pkgutil
import time
from functools import partial
from multiprocessing.connection import Connection

import numpy as np
import orjson
from threadpoolctl import ThreadpoolController

from modelkiln.models.catalog import CATALOG, Auto
from modelkiln.models.common.outage import retry_on_outage
from modelkiln.models.common.threads import use_threads
from modelkiln.models.common.watchdog import become_background_child
from modelkiln.training.core.job_spec import ARTIFACT_FILES, OUTCOME_FILE, Ending, JobSpec, Outcome
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.search_folder import TrialSpec
from modelkiln.training.fitting.devices import torch_backend
from modelkiln.training.model_selection.sharing import run_offered_trial
from modelkiln.training.pipeline import library_versions, train_model
from modelkiln.training.worker.forking import CUDA
from modelkiln.training.worker.limits import job_error

for entry in CATALOG.values():
    if not (issubclass(entry, Auto) or entry.is_network):
        pkgutil.resolve_name(entry.trainer)
library_versions()
THREAD_POOLS = ThreadpoolController()


def probe_cuda(pipe: Connection) -> None:
    if torch_backend().cuda_trains():
        pipe.send_bytes(CUDA)


def run(pipe: Connection, spec_json: str) -> None:
    """Train a model, send the progress down the pipe, and leave the files in the job's folder."""
    become_background_child(niceness=0)  # it has the worker's
    spec = JobSpec.model_validate_json(spec_json)
    THREAD_POOLS.limit(limits=spec.threads)
    use_threads(spec.threads)
    monitor = Monitor(
        report=lambda progress: pipe.send_bytes(orjson.dumps(progress, option=orjson.OPT_SERIALIZE_NUMPY)),
        deadline=time.monotonic() + spec.recipe.seconds,
    )
    outcome, files = Outcome(), {}
    try:
        if spec.plan.may_fit_network:
            torch_backend().set_threads(spec.threads)
        artifacts = train_model(spec, monitor)
        seen = io.BytesIO()
        np.save(seen, artifacts.seen)
        contents = artifacts.onnx, artifacts.pickle, seen.getvalue(), artifacts.report_data.packed()
        files = dict(zip(ARTIFACT_FILES, contents, strict=True))
        outcome.manifest, outcome.comparison = artifacts.manifest, artifacts.comparison
    except Exception as error:
        outcome.error = job_error(error, "fit")
    outcome.warnings, outcome.history = monitor.warnings, [dict(point) for point in monitor.history]
    for name, content in (files | {OUTCOME_FILE: outcome.model_dump_json().encode()}).items():
        retry_on_outage(partial((spec.folder / name).write_bytes, content))


def run_trial(_pipe: Connection, spec_json: str) -> None:
    """Run one trial of another worker's search, and leave its file in the folder."""
    become_background_child(niceness=0)  # it has the worker's
    spec, outcome = TrialSpec.model_validate_json(spec_json), Ending()
    THREAD_POOLS.limit(limits=spec.threads)
    try:
        if spec.offer.is_network:
            torch_backend().set_threads(spec.threads)
        run_offered_trial(spec)
    except Exception as error:
        outcome.error = job_error(error, "trial")
    retry_on_outage(partial((spec.folder / OUTCOME_FILE).write_text, outcome.model_dump_json()))
