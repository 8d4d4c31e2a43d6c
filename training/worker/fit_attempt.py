"""An attempt at a job that trains."""

from pathlib import Path
from typing import Any

from modelkiln.models.catalog.networks import FineTune
from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.pretrained.store import EncoderStore
from modelkiln.models.store import Store
from modelkiln.models.store.blobs import DAMAGED, sha256_of
from modelkiln.models.store.records.job_claims import TrainingClaim
from modelkiln.training.core.job_spec import (
    ARTIFACT_FILES,
    BaseVersion,
    JobSpec,
    LiveVersion,
    LocalDataset,
    Outcome,
)
from modelkiln.training.fitting.devices import TORCH_BACKEND
from modelkiln.training.worker.attempt import Attempt
from modelkiln.training.worker.forking import FIT_MODULE, preload
from modelkiln.training.worker.limits import MemoryBudget
from modelkiln.training.worker.trials import GiveAway, TrialRelay


class FitAttempt(Attempt[TrainingClaim]):
    """Fits a model, and publishes it."""

    work, function = "fit", f"{FIT_MODULE}:run"

    def __init__(
        self,
        claim: TrainingClaim,
        store: Store,
        settings: Settings,
        memory: MemoryBudget,
        give_away: GiveAway,
    ) -> None:
        """`give_away` gets the trials that other workers are to run."""
        super().__init__(claim, store, settings, memory)
        self._give_away = give_away
        self._relay: TrialRelay | None = None

    def _check_in(self, progress: dict[str, Any] | None) -> None:
        super()._check_in(progress)
        if self._relay:
            self._relay.sync()

    def _work(self, folder: Path) -> str:
        claim, store = self._claim, self._store
        if claim.plan.may_fit_network:
            preload(TORCH_BACKEND)
        # `auto` keeps to its limit by choosing what to fit, and promises a model however small the limit is.
        time_limit = None if claim.recipe.is_automatic else claim.recipe.time_limit
        spec = self._retry(lambda: self._fetch(folder))
        if claim.recipe.is_automatic or claim.recipe.tune:
            self._relay = self._retry(lambda: TrialRelay(claim.job_id, folder, store, self._give_away))
        outcome = self._in_child(spec, folder, Outcome, time_limit)
        details: dict[str, Any] = {
            "warnings": claim.plan.warnings + outcome.warnings,
            "history": outcome.history,
        }
        if outcome.error:
            return self._fail(outcome.error, **details)

        def publish() -> None:
            assert outcome.manifest is not None
            store.check()  # else each try would leave its files behind
            files = [folder / name for name in ARTIFACT_FILES]
            store.publish(claim, outcome.manifest, files, outcome.comparison, **details)

        self._retry(publish)
        return "succeeded"

    def _fetch(self, folder: Path) -> JobSpec:
        """Download all that the fit needs."""
        claim = self._claim

        def dataset(key: str) -> LocalDataset:
            return LocalDataset(path=self._download(key, folder), sha256=sha256_of(key))

        live = None
        if version := self._store.registry.live(claim.model):
            live, files = LiveVersion(number=version.number, manifest=version.manifest), version.files
            if claim.recipe.promote in ("unless_worse", "if_better") and claim.plan.metric:
                try:
                    live.seen = self._download(files.seen_blob, folder) if files.seen_blob else None
                    live.onnx = self._download(files.onnx_blob, folder)
                except Unavailable as error:  # a damaged version must not keep its replacement from training
                    if error.code != DAMAGED:
                        raise
        return JobSpec(
            recipe=claim.recipe,
            plan=claim.plan,
            dataset=dataset(claim.dataset_blob),
            test_dataset=dataset(claim.test_blob) if claim.test_blob else None,
            joined_sha256=claim.joined_sha256,
            live=live,
            base=self._fetch_base(folder),
            encoders=EncoderStore.of(self._settings),
            threads=thread_count(self._settings),
            folder=folder,
        )

    def _fetch_base(self, folder: Path) -> BaseVersion | None:
        """Download the version that `fine_tune` starts from, if it starts from one."""
        entry = self._claim.recipe.entry()
        if not (isinstance(entry, FineTune) and entry.base and entry.base_version):
            return None
        version = self._store.registry.version(entry.base_version)
        files = version.files
        return BaseVersion(
            name=entry.base,
            manifest=version.manifest,
            onnx=self._download(files.onnx_blob, folder),
            seen=self._download(files.seen_blob, folder) if files.seen_blob else None,
        )
