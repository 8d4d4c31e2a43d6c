"""The plots of projections, clusters and generators."""

from collections.abc import Iterator

import numpy as np

from modelkiln.models.artifact.manifest import (
    LABEL,
    NOISE,
    PREDICTION,
    PROJECTION,
    RECONSTRUCTION,
    SAMPLE,
    restored,
)
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS
from modelkiln.models.common.types import Array, Batch, take_rows
from modelkiln.models.data.images.holes import with_random_holes
from modelkiln.service.report.clusters import mean_images
from modelkiln.service.report.plotting import (
    ACCENT,
    COLOURS,
    Panel,
    Predictions,
    legend,
    new_axes,
    short_label,
    tile,
    to_panel,
)

MAX_IMAGES, MAX_POINTS, MAX_BARS, MAX_NODES = 18, 1000, 12, 20


def unsupervised_panels(run: Predictions) -> Iterator[Panel]:
    if ratios := run.manifest.details.get("explained_variance_ratio"):
        yield _variance(ratios)
    if run.manifest.signature.image and run.manifest.signature.image.holes:
        yield _filled_holes(run, run.manifest.signature.image.pixel_range)
    elif PROJECTION in run.outputs:
        yield _embedding(run)
        yield from _eigenimages(run)
    if run.manifest.task == "clustering":
        yield _clusters(run)
        yield from mean_images(run)
    if edges := run.manifest.details.get("edges"):
        yield _graph(edges)
    if run.manifest.sampler:
        yield from _samples(run)


def _variance(ratios: list[float]) -> Panel:
    axes, places = new_axes("Component", "Share of the variance"), np.arange(len(ratios)) + 1
    axes.bar(places[:100], ratios[:100])
    axes.plot(places, np.cumsum(ratios), ".-", color=COLOURS[1])
    axes.locator_params("x", integer=True)
    axes.set_ylim(0, 1.03)
    return to_panel(axes, "Explained variance", "Each component's share, and their running total.")


def _scatter(groups: dict[str, Array], title: str, caption: str, labels: tuple[str, str]) -> Panel:
    """A scatter plot of groups of points, or a histogram if they have one coordinate."""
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
    return to_panel(axes, title, caption)


def _embedding(run: Predictions) -> Panel:
    caption = f"The model's first coordinates for {run.rows}."
    return _scatter({"": run.outputs[PROJECTION]}, "Embedding", caption, ("First", "Second"))


def _eigenimages(run: Predictions) -> Iterator[Panel]:
    """The pattern behind each coordinate. Reconstructions are linear in those, so a regression finds it."""
    rebuilt = run.outputs.get(restored(RECONSTRUCTION, IMAGES))
    codes = run.outputs[PROJECTION]
    if rebuilt is None or len(codes) <= codes.shape[1]:
        return
    patterns = np.linalg.lstsq(codes - codes.mean(axis=0), rebuilt.reshape(len(codes), -1))[0]
    images = patterns[:MAX_IMAGES].reshape(-1, *rebuilt.shape[1:])
    tiles = [tile(image, str(number)) for number, image in enumerate(images, 1)]
    yield Panel("Eigen-images", "The pattern that each coordinate adds to an image.", tiles=tiles)


def _filled_holes(run: Predictions, span: tuple[float, float]) -> Panel:
    real = run.inputs[IMAGES][: MAX_IMAGES // 3]
    holed = with_random_holes(real)
    filled = run.run({IMAGES: holed})[restored(RECONSTRUCTION, IMAGES)]
    shown = {"with holes": np.nan_to_num(holed, nan=span[1]), "filled": filled, "real": real}
    tiles = [tile(images[row], label, span) for row in range(len(real)) for label, images in shown.items()]
    return Panel("Filled holes", f"Random holes, shown white, in some of {run.rows}.", tiles=tiles)


def _values(run: Predictions, batch: Batch) -> Array:
    """Rows as numbers, of which a category gives one for each of its commonest values."""
    if IMAGES in batch:
        return batch[IMAGES].reshape(len(batch[IMAGES]), -1).astype(float)
    parts = [batch[NUMBERS]] if NUMBERS in batch else []
    for i in range(len(run.manifest.signature.strings)):
        parts.append(batch[STRINGS][:, [i]] == _commonest(run.inputs[STRINGS][:, i]))
    return np.hstack(parts).astype(float)


def _commonest(values: Array) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:MAX_BARS]]


def _plane(run: Predictions, batch: Batch) -> tuple[Array, tuple[str, str]]:
    """Rows as points, and the axes' names: up to two number columns, or else principal components."""
    signature, real = run.manifest.signature, np.ma.masked_invalid(_values(run, run.inputs))
    mean, values = real.mean(axis=0).filled(0), _values(run, batch)
    values = np.where(np.isnan(values), mean, values)
    if 0 < len(signature.inputs) == len(signature.numbers) <= 2:
        return values, (short_label(signature.inputs[0].name), short_label(signature.inputs[-1].name))
    span = np.ptp(real.filled(mean), axis=0)
    spread = 1 if signature.kind.is_image else np.where(span > 0, span, 1)
    directions = np.linalg.svd((real.filled(mean) - mean) / spread, full_matrices=False)[2][:2]
    return (values - mean) / spread @ directions.T, ("First principal component", "Second")


def _clusters(run: Predictions) -> Panel:
    (points, labels), found = _plane(run, run.inputs), run.outputs[PREDICTION]
    groups = {str(cluster): points[found == cluster] for cluster in np.unique(found)}
    return _scatter(groups, "Clusters", f"The clusters of {run.rows}.", labels)


def _graph(edges: list[list[str]]) -> Panel:
    """A directed graph as a list of its nodes, with arcs beside it. The edges come strongest first."""
    names = list(dict.fromkeys(name for edge in edges for name in edge))[:MAX_NODES]
    shown = [list(map(names.index, edge)) for edge in edges if set(edge) <= set(names)]
    axes = new_axes()
    axes.set(xlim=(-0.04, 1), ylim=(len(names) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.set_yticks(range(len(names)), list(map(short_label, names)))
    axes.tick_params(length=0)
    axes.scatter(np.zeros(len(names)), range(len(names)), color=ACCENT)
    for rank, (parent, child) in enumerate(shown):
        weight, bend = 1 - rank / len(shown), -1.4 if parent < child else 1.4
        arrow = {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={bend}", "shrinkA": 4, "shrinkB": 4}
        look = {"color": COLOURS[1], "linewidth": 0.5 + 1.5 * weight, "alpha": 0.35 + 0.65 * weight}
        axes.annotate("", (0, child), (0, parent), arrowprops=arrow | look)
    caption = "An arrow leads to a column that is drawn given the other, and is bolder the more that helps. "
    caption += "It does not say which causes which."
    if len(shown) < len(edges):
        caption += f" These are {len(shown):,} of the {len(edges):,} arrows."
    return to_panel(axes, "Relations between columns", caption)


def _samples(run: Predictions) -> Iterator[Panel]:
    sampler, image, random = run.manifest.sampler, run.manifest.signature.image, np.random.default_rng(0)
    assert sampler is not None
    rows = random.permutation(len(run.y))[: MAX_IMAGES if image else MAX_POINTS]
    asked: Batch = {NOISE: random.standard_normal((len(rows), sampler.noise), np.float32)}
    labels = [""] * len(rows)
    if run.manifest.task == "clustering":
        asked[LABEL] = run.outputs[PREDICTION][rows]
    elif sampler.class_shares:
        asked[LABEL] = run.y[rows].clip(max=len(run.classes) - 1)
        labels = [run.classes[i] for i in asked[LABEL]]
    wanted = {part: restored(SAMPLE, part) for part in run.inputs}
    outputs = run.run(asked, list(wanted.values()))
    real, drawn = take_rows(run.inputs, rows), {part: outputs[name] for part, name in wanted.items()}
    if image:
        for title, batch, source in ("Real images", real, run.rows), ("Samples", drawn, "the model"):
            tiles = [tile(*each, image.pixel_range) for each in zip(batch[IMAGES], labels, strict=True)]
            yield Panel(title, f"Drawn at random from {source}.", tiles=tiles)
        return
    (of_real, axes), (of_drawn, _) = _plane(run, real), _plane(run, drawn)
    caption = "Good samples cover the real rows, and little else."
    yield _scatter({"real": of_real, "samples": of_drawn}, "Samples beside real rows", caption, axes)
