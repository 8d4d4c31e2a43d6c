"""Fetches from the store all that a fit needs, since the process that fits never opens the store."""

from pathlib import Path

from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from modelkiln.models.store.blobs import sha256_of
from modelkiln.models.store.records.jobs import Claim
from modelkiln.training.core.job_spec import JobSpec, LiveVersion, LocalDataset


def prepare_order(claim: Claim, folder: Path, store: Store, settings: Settings) -> JobSpec:
    def fetch(key: str) -> Path:
        store.blobs.download(key, folder / key)
        return folder / key

    def dataset(key: str) -> LocalDataset:
        return LocalDataset(path=fetch(key), sha256=sha256_of(key))

    live_version = None
    if live := store.registry.live(claim.recipe.model):
        live_version = LiveVersion(number=live.number, manifest=live.manifest)
        if claim.recipe.promote in ("unless_worse", "if_better") and claim.plan.metric:
            try:
                live_version.seen = fetch(live.files.seen_blob) if live.files.seen_blob else None
                live_version.onnx = fetch(live.files.onnx_blob)
            except Unavailable as error:  # a damaged version must not keep its replacement from training
                if error.code != "damaged_blob":
                    raise
    return JobSpec(
        recipe=claim.recipe,
        plan=claim.plan,
        dataset=dataset(claim.dataset_blob),
        test_dataset=dataset(claim.test_blob) if claim.test_blob else None,
        live=live_version,
        threads=thread_count(settings),
        folder=folder,
    )
