"""Fetches from the store all that a fit needs, since the process that fits never opens the store."""

from pathlib import Path

from modelkiln.models.resources import thread_count
from modelkiln.models.settings import Settings
from modelkiln.models.store import Store
from modelkiln.models.store.blobs import sha256_of
from modelkiln.models.store.jobs import Claim
from modelkiln.training.order import LocalDataset, Order, Rival


def prepare_order(claim: Claim, folder: Path, store: Store, settings: Settings) -> Order:
    def fetch(key: str) -> Path:
        store.blobs.download(key, folder / key)
        return folder / key

    def dataset(key: str) -> LocalDataset:
        return LocalDataset(path=fetch(key), sha256=sha256_of(key))

    plan, rival = claim.plan, None
    if live := store.registry.live(claim.recipe.model):
        if sorted(names := [column.name for column in live.manifest.signature.inputs]) == sorted(
            plan.features
        ):
            plan = plan.model_copy(update={"features": names})  # callers who send lists rely on the order
        if claim.recipe.promote == "if_better":
            seen = fetch(live.files.seen_blob) if live.files.seen_blob else None
            rival = Rival(
                number=live.number, manifest=live.manifest, onnx=fetch(live.files.onnx_blob), seen=seen
            )
    return Order(
        recipe=claim.recipe,
        plan=plan,
        dataset=dataset(claim.dataset_blob),
        test_dataset=dataset(claim.test_blob) if claim.test_blob else None,
        rival=rival,
        threads=thread_count(settings),
        folder=folder,
    )
