"""Puts a report's sentences, tables and plots on one page."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.report_data import Notes, load_report_data
from modelkiln.models.store.records.registry import Version
from modelkiln.service.report import POLICY
from modelkiln.service.report.curves import loss_panels, validation_panels
from modelkiln.service.report.plotting import Panel
from modelkiln.service.report.predictions import Trial
from modelkiln.service.report.summary import number, summarise
from modelkiln.service.report.supervised import supervised_panels
from modelkiln.service.report.unsupervised import unsupervised_panels

MOST_TABLE_ROWS = 300
TEMPLATE = jinja2.Environment(
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "–" if value is None else number(value) if isinstance(value, float) else value,
).from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def render(version: Version, onnx: Path, evidence_file: Path | None) -> str:
    """An imported version has no evidence, and gets what its manifest alone can show."""
    manifest, notes, panels = version.manifest, None, list[Panel]()
    if evidence_file:
        evidence = load_report_data(evidence_file)
        trial, notes = Trial(manifest, onnx, evidence), evidence.notes
        if manifest.task in ("classification", "regression"):
            panels += supervised_panels(trial)
        panels += [*unsupervised_panels(trial), *loss_panels(notes.history)]
    panels += validation_panels(manifest.metrics.tuning)
    per_class = (manifest.metrics.test or {}).get("per_class", {})
    return TEMPLATE.render(
        policy=POLICY,
        version=version,
        manifest=manifest,
        sentences=summarise(manifest),
        notes=notes,
        warnings=manifest.warnings or (notes.warnings if notes else []),
        scores=list(_scores(manifest)),
        classes=[(name, *scores.values()) for name, scores in per_class.items()],
        columns=list(_columns(manifest, notes)),
        most_rows=MOST_TABLE_ROWS,
        panels=panels,
    )


def _scores(manifest: Manifest) -> Iterator[list[Any]]:
    """A row of titles, then one for each metric."""
    metrics = manifest.metrics
    parts = {"Test": metrics.test, "Baseline": metrics.baseline, "Training": metrics.train}
    present = {title: scores for title, scores in parts.items() if scores}
    if names := [name for name in metrics.train if name != "per_class"]:
        yield ["", *present]
    for name in names:
        yield [name, *(scores.get(name) for scores in present.values())]


def _columns(manifest: Manifest, notes: Notes | None) -> Iterator[tuple[str, str, str | None]]:
    """Each one's name, its type, and what was done to it."""
    signature, treatments = manifest.signature, notes.treatments if notes else {}
    if manifest.target:
        yield manifest.target, "target", "predicted" if "predict" in manifest.operations else "conditioned on"
    if signature.image:
        yield "image", "image", treatments.get("image")
    for column in signature.inputs:
        yield (
            column.name,
            column.type,
            "accepted, and ignored" if column.unused else treatments.get(column.name),
        )
    used = {manifest.target, *(column.name for column in signature.inputs)}
    used.update((signature.image and signature.image.columns) or ())
    yield from ((name, "", "left out") for name in signature.reading.columns if name not in used)
