"""Joins outcomes to the recorded answers, and measures versions on them."""

import contextlib
import threading

import numpy as np
from pydantic import BaseModel, Field

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import Invalid, NotFound, Notice, listing
from modelkiln.models.common.names import LIVE, Reference
from modelkiln.models.live.answers import Answers, Outcomes, is_recordable, require_recordable, share_target
from modelkiln.models.live.performance import (
    LiveComparison,
    Performance,
    PeriodLength,
    compare_versions,
    measure_performance,
)
from modelkiln.models.store.records.answers import RecordedAnswers
from modelkiln.models.store.records.registry import Registry, Version


class OutcomeCounts(BaseModel):
    matched: int = Field(description="The outcomes whose id has a recorded answer.")
    unmatched: int = Field(description="The others, which are not kept.")
    warnings: list[Notice]


class Performances:
    """The performance of every version. It is measured again only once its outcomes have changed."""

    def __init__(self, registry: Registry, answers: RecordedAnswers) -> None:
        self._registry, self._answers = registry, answers
        self._measured: dict[Reference, tuple[object, Performance]] = {}
        self._measuring = threading.Lock()

    def versions_to_judge(self, name: str) -> dict[int, Manifest]:
        """The versions by which outcomes are read: the live one first, the newest, and those with answers."""
        model = self._registry.model(name)
        newest = model.versions[-1]
        numbers = [model.aliases.get(LIVE, newest), newest, *sorted(self._answers.versions_of(name))[::-1]]
        manifests = {n: self._registry.version(Reference(name, n)).manifest for n in dict.fromkeys(numbers)}
        judged = {number: manifest for number, manifest in manifests.items() if is_recordable(manifest)}
        if not judged:
            require_recordable(manifests[numbers[0]], "Sending outcomes")
        return judged

    def add_outcomes(self, model: str, outcomes: Outcomes) -> OutcomeCounts:
        """Give each outcome to each version's latest answer for its id."""
        rows = {each: row for row, each in enumerate(outcomes.ids)}
        judged, matched, warnings = {}, set[str](), list(outcomes.warnings)
        for number, actual in outcomes.actual.items():
            if found := self._answers.find(Reference(model, number), rows.keys()):
                values = np.column_stack([found.values, actual[[rows[each] for each in found.ids]]])
                judged[Reference(model, number)] = Answers(found.ids, found.times, values)
                matched.update(found.ids)
        if judged:
            self._answers.add_outcomes(judged)
        if unmatched := [each for each in outcomes.ids if each not in matched]:
            message = (
                f"No answer is recorded for {listing(unmatched, 5)}. Only forecasts and calls with `id` are "
                "recorded, and these outcomes are not kept: send them again after their answers."
            )
            warnings.append(Notice(code="unmatched_ids", message=message))
        repeats = outcomes.repeats or {}
        hit, missed = (sum(1 + repeats.get(each, 0) for each in ids) for ids in (matched, unmatched))
        return OutcomeCounts(matched=hit, unmatched=missed, warnings=warnings)

    def of(self, version: Version, period: PeriodLength | None = None) -> Performance:
        require_recordable(version.manifest, "Live performance")
        key = Reference(version.model, version.number)
        if period:
            return measure_performance(version.manifest, self._answers.outcomes(key), period)
        return self._latest(key, self._answers.outcome_revisions(version.model).get(key))

    def of_all(self) -> dict[Reference, Performance]:
        """Of the versions that have outcomes."""
        revisions, found = self._answers.outcome_revisions(), {}
        with self._measuring:
            self._measured = {key: each for key, each in self._measured.items() if key in revisions}
        for key, revision in revisions.items():
            with contextlib.suppress(NotFound):  # deleted meanwhile
                found[key] = self._latest(key, revision)
        return found

    def _latest(self, key: Reference, revision: object) -> Performance:
        with self._measuring:
            if key not in self._measured or self._measured[key][0] != revision:
                manifest = self._registry.version(key).manifest
                self._measured[key] = (
                    revision,
                    measure_performance(manifest, self._answers.outcomes(key), None),
                )
            return self._measured[key][1]

    def compare(self, version: Version, against: Version) -> LiveComparison:
        """Compare two versions of a model on the outcomes that they share, by the first one's metric."""
        require_recordable(version.manifest, "A comparison")
        if version.number == against.number:
            raise Invalid(f"Both are version {version.number}. Name another version in `against`.")
        manifests = version.manifest, against.manifest
        if not share_target(*manifests) or repr(version.manifest.classes) != repr(against.manifest.classes):
            raise Invalid(
                f"Versions {version.number} and {against.number} differ in their task, target or classes, so "
                "their answers cannot be compared.",
                code="incompatible_version",
            )
        first, second = (self._answers.outcomes(Reference(v.model, v.number)) for v in (version, against))
        return compare_versions((version.number, against.number), manifests, (first, second))
