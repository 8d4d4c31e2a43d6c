"""The plots of projections, clusters and generators."""

from collections.abc import Iterator

import numpy as np

from modelkiln.models.artifact import manifest as names
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS
from modelkiln.models.common.types import Array, Batch
from modelkiln.service.report.plotting import COLOURS, Panel, legend, new_axes, plotted, short, tile
from modelkiln.service.report.predictions import Trial

MOST_IMAGES, MOST_POINTS, MOST_BARS = 18, 1000, 12


def unsupervised_panels(trial: Trial) -> Iterator[Panel]:
    if ratios := trial.manifest.details.get("explained_variance_ratio"):
        yield _variance(ratios)
    if names.PROJECTION in trial.outputs:
        yield _embedding(trial)
        yield from _eigenimages(trial)
    if trial.manifest.task == "clustering":
        yield _clusters(trial)
    if trial.manifest.sampler:
        yield from _samples(trial)


def _variance(ratios: list[float]) -> Panel:
    axes, places = new_axes("Component", "Share of the variance"), np.arange(len(ratios)) + 1
    axes.bar(places[:100], ratios[:100])
    axes.plot(places, np.cumsum(ratios), ".-", color=COLOURS[1])
    axes.locator_params("x", integer=True)
    axes.set_ylim(0, 1.03)
    return plotted(axes, "Explained variance", "Each component's share, and their running total.")


def _scatter(groups: dict[str, Array], title: str, caption: str, labels: tuple[str, str]) -> Panel:
    """Points with one coordinate become a histogram."""
    flat = next(iter(groups.values())).shape[1] == 1
    axes = new_axes(labels[0], "Rows" if flat else labels[1])
    edges = np.histogram_bin_edges(np.concatenate([points[:, 0] for points in groups.values()]), 30)
    for points in groups.values():
        if flat:
            axes.step(edges[1:], np.histogram(points, edges)[0])
        else:
            axes.scatter(points[:, 0], points[:, 1], 10, alpha=0.6, linewidths=0)
    if 1 < len(groups) <= len(COLOURS):
        legend(axes, list(groups), loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.2)
    return plotted(axes, title, caption)


def _embedding(trial: Trial) -> Panel:
    caption = f"The model's first coordinates for {trial.rows}."
    return _scatter({"": trial.outputs[names.PROJECTION]}, "Embedding", caption, ("First", "Second"))


def _eigenimages(trial: Trial) -> Iterator[Panel]:
    """Reconstructions are linear in the coordinates, so a regression recovers the model's own patterns."""
    rebuilt = trial.outputs.get(names.restored(names.RECONSTRUCTION, IMAGES))
    codes = trial.outputs[names.PROJECTION]
    if rebuilt is None or len(codes) <= codes.shape[1]:
        return
    patterns = np.linalg.lstsq(codes - codes.mean(axis=0), rebuilt.reshape(len(codes), -1))[0]
    images = patterns[:MOST_IMAGES].reshape(-1, *rebuilt.shape[1:])
    tiles = [tile(image, str(number)) for number, image in enumerate(images, 1)]
    yield Panel("Eigen-images", "The pattern that each coordinate adds to an image.", tiles=tiles)


def _values(trial: Trial, batch: Batch) -> Array:
    """Rows as numbers, of which a category gives one for each of its commonest values."""
    if IMAGES in batch:
        return batch[IMAGES].reshape(len(batch[IMAGES]), -1).astype(float)
    parts = [batch[NUMBERS]] if NUMBERS in batch else []
    for i in range(len(trial.manifest.signature.strings)):
        parts.append(batch[STRINGS][:, [i]] == _commonest(trial.inputs[STRINGS][:, i]))
    return np.hstack(parts).astype(float)


def _commonest(values: Array) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:MOST_BARS]]


def _plane(trial: Trial, batch: Batch) -> tuple[Array, tuple[str, str]]:
    """One or two number columns as they are; more by the real rows' two principal components."""
    signature, real = trial.manifest.signature, np.ma.masked_invalid(_values(trial, trial.inputs))
    mean, values = real.mean(axis=0).filled(0), _values(trial, batch)
    values = np.where(np.isnan(values), mean, values)
    if 0 < len(signature.inputs) == len(signature.numbers) <= 2:
        return values, (short(signature.inputs[0].name), short(signature.inputs[-1].name))
    spread = 1 if signature.image else np.where((span := np.ptp(real.filled(mean), axis=0)) > 0, span, 1)
    directions = np.linalg.svd((real.filled(mean) - mean) / spread, full_matrices=False)[2][:2]
    return (values - mean) / spread @ directions.T, ("First principal component", "Second")


def _clusters(trial: Trial) -> Panel:
    (points, labels), found = _plane(trial, trial.inputs), trial.outputs[names.PREDICTION]
    groups = {str(cluster): points[found == cluster] for cluster in np.unique(found)}
    return _scatter(groups, "Clusters", f"The clusters of {trial.rows}.", labels)


def _samples(trial: Trial) -> Iterator[Panel]:
    sampler, image, random = trial.manifest.sampler, trial.manifest.signature.image, np.random.default_rng(0)
    assert sampler is not None
    rows = random.permutation(len(trial.y))[: MOST_IMAGES if image else MOST_POINTS]
    asked: Batch = {names.NOISE: random.standard_normal((len(rows), sampler.noise), np.float32)}
    labels = [""] * len(rows)
    if trial.manifest.task == "clustering":
        asked[names.LABEL] = trial.outputs[names.PREDICTION][rows]
    elif sampler.class_shares:
        asked[names.LABEL] = trial.y[rows].clip(max=len(trial.classes) - 1)
        labels = [trial.classes[i] for i in asked[names.LABEL]]
    wanted = {part: names.restored(names.SAMPLE, part) for part in trial.inputs}
    outputs = trial.runtime.run(asked, list(wanted.values()))
    real, drawn = (
        {part: trial.inputs[part][rows] for part in wanted},
        {p: outputs[n] for p, n in wanted.items()},
    )
    if image:
        for title, batch in ("Real images", real), ("Samples", drawn):
            tiles = [tile(*each, image.pixel_range) for each in zip(batch[IMAGES], labels, strict=True)]
            yield Panel(
                title, f"Drawn at random from {trial.rows if batch is real else 'the model'}.", tiles=tiles
            )
        return
    (of_real, axes), (of_drawn, _) = _plane(trial, real), _plane(trial, drawn)
    caption = "Good samples cover the real rows, and little else."
    yield _scatter({"real": of_real, "samples": of_drawn}, "Samples beside real rows", caption, axes)
