"""Puts a report's sentences, tables and plots on one page, and plots how training went."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from modelkiln.models.artifact.manifest import Manifest, Tuning
from modelkiln.models.artifact.report_data import Notes, load_report_data
from modelkiln.models.live.performance import Performance
from modelkiln.models.store.records.registry import Version
from modelkiln.service.report import POLICY
from modelkiln.service.report.clusters import cluster_table
from modelkiln.service.report.forecasts import forecast_panels
from modelkiln.service.report.live import live_panels
from modelkiln.service.report.plotting import Panel, Predictions, legend, new_axes, short_label, to_panel
from modelkiln.service.report.summary import number, summarise
from modelkiln.service.report.supervised import classification_panels, regression_panels
from modelkiln.service.report.unsupervised import unsupervised_panels

MAX_TICKS = 10
MAX_TABLE_ROWS = 300
TASK_PANELS = {"classification": classification_panels, "regression": regression_panels}
TEMPLATE = jinja2.Environment(
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "–" if value is None else number(value) if isinstance(value, float) else value,
).from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def render(version: Version, onnx: Path, data_file: Path | None, live: Performance | None) -> str:
    """The report as HTML. An import without a reference gets only what its manifest shows."""
    manifest, notes, panels = version.manifest, None, list[Panel]()
    clusters = []
    if data_file and manifest.series:
        data = load_report_data(data_file)
        notes, panels = data.notes, list(forecast_panels(manifest, data))
    elif data_file:
        data = load_report_data(data_file)
        run, notes = Predictions(manifest, onnx, data), data.notes
        if manifest.task in TASK_PANELS:
            panels += TASK_PANELS[manifest.task](run)
        clusters = cluster_table(run)
        panels += [*unsupervised_panels(run), *loss_panels(notes.history)]
    if manifest.metrics.tuning:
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
        clusters=clusters,
        most_rows=MAX_TABLE_ROWS,
        panels=panels,
        live=live,
        live_panels=list(live_panels(manifest, live)) if live and live.rows else [],
    )


def _scores(manifest: Manifest) -> Iterator[list[Any]]:
    """A row of titles, then one for each metric."""
    metrics = manifest.metrics
    parts = {"Test": metrics.test, "Baseline": metrics.baseline, "Training": metrics.train}
    present = {title: scores for title, scores in parts.items() if scores}
    listed = (metrics.train or {}) | (metrics.test or {})
    names = [name for name in listed if name not in ("per_class", "per_target")]
    if names:
        yield ["", *present]
    for name in names:
        yield [name, *(scores.get(name) for scores in present.values())]
    for target, own in listed.get("per_target", {}).items():
        for name in own:
            yield [f"{name} of {target}", *(each["per_target"][target][name] for each in present.values())]


def _columns(manifest: Manifest, notes: Notes | None) -> Iterator[tuple[str, str, str | None]]:
    """Each column's name, its type, and what was done to it."""
    signature, treatments = manifest.signature, notes.treatments if notes else {}
    for name in manifest.target_names:
        yield name, "target", "conditioned on" if manifest.task == "generation" else "predicted"
    for name in signature.reading.beside_inputs:
        if name not in manifest.target_names:
            yield name, "weight", "how many rows each row counts as"
    if signature.kind.is_image:
        yield "image", "image", treatments.get("image")
    for column in signature.inputs:
        if column.name == manifest.target:  # a forecast takes its target's past
            continue
        treatment = "accepted, and ignored" if column.unused else treatments.get(column.name)
        yield column.name, column.type, treatment
    used = {manifest.target, *signature.reading.beside_inputs, *signature.kind.column_names}
    yield from ((name, "", "left out") for name in signature.reading.columns if name not in used)


def loss_panels(history: list[dict[str, float | None]]) -> Iterator[Panel]:
    if len(history) < 2:
        return
    series, axes = [name for name in history[0] if "loss" in name], new_axes("Epoch")
    for name in series:
        axes.plot(*np.array([(point["epoch"], point.get(name)) for point in history], float).T)
    axes.locator_params("x", integer=True)
    legend(axes, [name.replace("_", " ") for name in series])
    yield to_panel(axes, "Loss", "As the fit went on.")


def validation_panels(tuning: Tuning) -> Iterator[Panel]:
    for parameter, points in tuning.curves.items():
        axes = new_axes(parameter, tuning.metric)
        axes.plot(np.array([(point.train, point.validation) for point in points], float), ".-")
        values = [point.params.get(parameter) for point in points]
        labels = [f"{value:.3g}" if isinstance(value, float) else short_label(str(value)) for value in values]
        step = 1 + len(points) // MAX_TICKS
        axes.set_xticks(range(0, len(points), step), labels[::step])
        legend(axes, ["training", "validation"])
        caption = f"Over {tuning.folds} folds of the training rows. A wide gap means overfitting."
        yield to_panel(axes, f"Validation curve: {parameter}", caption)
