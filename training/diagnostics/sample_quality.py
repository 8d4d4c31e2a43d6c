"""How good, how varied and how novel a generator's samples are. Every generator is measured alike."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from modelkiln.models.artifact.manifest import LABEL, NOISE, SAMPLE, restored
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Signature
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.diagnostics.table_similarity import MAX_CATEGORIES, table_similarity
from modelkiln.training.fitting.fitter import Model

MEASURES = (
    "precision",  # the share of the samples that lie among real rows
    "coverage",  # the share of the real rows that have a sample near them
    "spread",  # how much samples vary within a class, where real rows have 1
    "spacing",  # their distance to the nearest other sample, where real rows have 1
    "novelty",  # their distance to the nearest training row, where real rows have 1
    "copied",  # the share that are far nearer to one training row than to any other
    "copied_by_chance",  # the same share among the real rows
    "label_agreement",  # the share whose nearest training row has the label that was asked for
)

MAX_SAMPLES, MIN_SAMPLES = 1000, 200
TABLE_SAMPLES, MAX_DRAWN_VALUES, MAX_TABLE_ROWS = 10_000, 2_000_000, 20_000
NEIGHBOURS = 5
COPY_RATIO = 1 / 3  # of the distances to the nearest row and to the next (Yoon, Choi, Kwon and Ryu, 2023)
ROUNDING = 1e-3  # of a row's typical distance from the mean

MIN_SPACED_ROWS, MIN_SPACING = 50, 0.125
MIN_PRECISION, MIN_COVERAGE, MIN_SPREAD, MAX_EXCESS_COPIES = 0.3, 0.4, 0.4, 0.25


def assess_samples(model: Model, runtime: Runtime, rows: Rows, seed: int, monitor: Monitor) -> dict[str, Any]:
    """Measure the graph's samples against the training rows, and warn of what is wrong with them.

    A model that also predicts is seldom trained for its samples. So it gets no warning, and its images,
    which are costly to compare, are not measured.
    """
    signature, only_samples = model.signature, bool(model.fit.noise)
    if signature.image and only_samples:
        quality = _assess_images(model, runtime, rows, np.random.default_rng(seed))
    elif model.fit.generator and not signature.image:
        rows = rows.sample(MAX_TABLE_ROWS, seed)
        quality = _assess_table(model, runtime, rows, np.random.default_rng(seed))
    else:
        return {}
    if only_samples and quality:
        warn_about_samples(quality, monitor, has_steps=model.entry.is_network)
    return quality | {name: None for name in MEASURES if not np.isfinite(quality.get(name, np.nan))}


def _draw(model: Model, runtime: Runtime, rows: Rows, labels: Array, rng: np.random.Generator) -> Batch:
    """A sample for each of these classes. A mixture's clusters are drawn by their shares instead."""
    assert model.fit.generator is not None
    asked: Batch = {NOISE: rng.standard_normal((len(labels), model.fit.generator.noise), np.float32)}
    if shares := model.fit.clusters:
        asked[LABEL] = rng.choice(len(shares), len(labels), p=shares)
    elif model.classes:
        asked[LABEL] = labels
    outputs = runtime.run(asked, [restored(SAMPLE, part) for part in rows.inputs])
    return dict(zip(rows.inputs, outputs.values(), strict=True))


def _assess_images(model: Model, runtime: Runtime, rows: Rows, rng: np.random.Generator) -> dict[str, Any]:
    y, chosen = rows.target.y.astype(np.int64), rng.permutation(len(rows))[:MAX_SAMPLES]
    labels = np.resize(y[chosen], max(len(chosen), MIN_SAMPLES))
    drawn = _draw(model, runtime, rows, labels, rng)
    samples, real = (batch[IMAGES].reshape(len(batch[IMAGES]), -1) for batch in (drawn, rows.inputs))
    return measure(samples, labels, real, y, chosen, discrete=False)


def _assess_table(model: Model, runtime: Runtime, rows: Rows, rng: np.random.Generator) -> dict[str, Any]:
    signature, y, order = model.signature, rows.target.y.astype(np.int64), rng.permutation(len(rows))
    count = np.clip(MAX_DRAWN_VALUES // signature.kind.row_size, MAX_SAMPLES, TABLE_SAMPLES)
    labels = np.resize(y[order], count)
    drawn = _by_column(signature, _draw(model, runtime, rows, labels, rng))
    # Free text and identifiers are blank on purpose.
    samples = {name: values for name, values in drawn.items() if not _is_blank(values)}
    if not samples:
        return {}
    real = {name: values for name, values in _by_column(signature, rows.inputs).items() if name in samples}

    chosen = order[:MAX_SAMPLES]
    first = slice(max(len(chosen), MIN_SAMPLES))
    sample_points = np.hstack([_coordinates(samples[name][first], real[name]) for name in real], dtype=float)
    real_points = np.hstack([_coordinates(values, values) for values in real.values()], dtype=float)
    discrete = all(map(_is_discrete, real.values()))
    quality = measure(sample_points, labels[first], real_points, y, chosen, discrete=discrete)
    if rows.target.task.classes and (target := signature.reading.target):
        real[target], samples[target] = y.astype(object), labels.astype(object)
    return quality | table_similarity(real, samples)


def _by_column(signature: Signature, batch: Batch) -> dict[str, Array]:
    parts = (NUMBERS, signature.numbers), (STRINGS, signature.strings)
    return {column.name: batch[part][:, i] for part, columns in parts for i, column in enumerate(columns)}


def _is_blank(values: Array) -> bool:
    return bool((values == "").all() if values.dtype == object else np.isnan(values).all())


def _is_discrete(values: Array) -> bool:
    """Whether a column has categories, whole numbers or few values. Rows of such columns repeat by nature."""
    if values.dtype == object:
        return True
    present = values[~np.isnan(values)]
    return not (present % 1).any() or len(np.unique(present)) <= max(1, len(present) / 2)


def _coordinates(values: Array, real: Array) -> Array:
    """A column's part of each row's point: its category one-hot, or its number in the real deviations."""
    if real.dtype == object:
        return np.asarray(values[:, None] == pd.Series(real).value_counts().index[:MAX_CATEGORIES].to_numpy())
    present = real[~np.isnan(real)]
    if not len(present) or not np.ptp(present):
        return np.zeros((len(values), 1))
    width = np.ptp(present)  # the squares of very large or very small numbers would not be representable
    standardised: Array = (values - present.mean()) / width / (present / width).std()
    return np.nan_to_num(standardised)[:, None]


def measure(
    samples: Array, labels: Array, rows: Array, y: Array, chosen: Array, *, discrete: bool
) -> dict[str, float]:
    """Compare samples with `rows[chosen]` for quality and variety, and with all the rows for novelty.

    What these rows leave undefined is NaN.
    """
    real = rows[chosen]
    tolerance = ROUNDING * np.sqrt(real.var(axis=0).sum())
    quality = dict.fromkeys(MEASURES, np.nan) | _precision_and_coverage(samples, real, tolerance)
    real_spread = _spread(real, y[chosen])
    quality["spread"] = _spread(samples, labels) / real_spread if real_spread > tolerance else np.nan
    real_spacing = _spacing(real) if len(real) >= MIN_SPACED_ROWS else 0
    if real_spacing > tolerance:
        quality["spacing"] = _spacing(samples[: len(real)]) / real_spacing

    _, first, inverse, repeats = np.unique(
        [hash(row.tobytes()) for row in rows], return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) < 3:
        return quality
    first.sort()  # hashes differ from one process to the next
    index = NearestNeighbors(algorithm="brute").fit(rows[first])
    from_samples, nearest = index.kneighbors(samples, 2)
    from_real = index.kneighbors(real, 3)[0][:, 1:]  # the nearest is the row itself
    if discrete:
        from_real[repeats[inverse[chosen]] > 1, 0] = 0
    usual = from_real[:, 0].mean()
    quality["novelty"] = float(from_samples[:, 0].mean() / usual) if usual > 0 else np.nan
    for name, distances in ("copied", from_samples), ("copied_by_chance", from_real):
        quality[name] = float(np.mean(distances[:, 0] < COPY_RATIO * distances[:, 1]))
    if y.any() and not discrete:
        quality["label_agreement"] = float(np.mean(y[first[nearest[:, 0]]] == labels))
    return quality


def _precision_and_coverage(samples: Array, real: Array, tolerance: float) -> dict[str, float]:
    """Precision (Kynkäänniemi and others, 2019) and coverage (Naeem and others, 2020).

    Each real row has a ball that reaches its fifth neighbour. Precision is the share of the samples that are
    in some ball, and coverage the share of the balls with a sample in them.
    """
    radii = np.sort(euclidean_distances(real), axis=1)[:, min(NEIGHBOURS, len(real) - 1)]
    inside = euclidean_distances(samples, real) <= radii + tolerance
    return {"precision": float(inside.any(axis=1).mean()), "coverage": float(inside.any(axis=0).mean())}


def _spread(rows: Array, labels: Array) -> float:
    """The root mean square distance of a row from the mean of its class."""
    groups = (rows[labels == label] for label in np.unique(labels))
    return float(np.sqrt(sum(len(group) * group.var(axis=0).sum() for group in groups) / len(rows)))


def _spacing(rows: Array) -> float:
    """The median distance to the nearest other row. Unlike the spread, it shows a few tight clumps."""
    return float(np.median(np.partition(euclidean_distances(rows), 1, axis=1)[:, 1]))


def warn_about_samples(quality: dict[str, float], monitor: Monitor, *, has_steps: bool) -> None:
    """Warn of samples that are too alike, unlike the rows, or copies. `has_steps` decides the advice."""
    realistic = quality["precision"] >= MIN_PRECISION
    collapsed = quality["spread"] < MIN_SPREAD or (realistic and quality["spacing"] < MIN_SPACING)
    if collapsed or (realistic and quality["coverage"] < MIN_COVERAGE):
        message = (
            "The generator has collapsed: its samples vary too little, and come near only "
            f"{quality['coverage']:.0%} of the training rows."
        )
        cure = "Raise `params.steps`, or lower `params.learning_rate`." if has_steps else "Try `gan`."
        monitor.warn("mode_collapse", f"{message} {cure}")
    elif not realistic:
        message = f"Only {quality['precision']:.0%} of the samples resemble training rows."
        monitor.warn("poor_samples", f"{message} {'Raise `params.steps`.' if has_steps else 'Try `gan`.'}")
    if quality["copied"] > quality["copied_by_chance"] + MAX_EXCESS_COPIES:
        message = (
            f"{quality['copied']:.0%} of the samples are near copies of training rows, so do not treat them "
            "as new or as anonymous."
        )
        cure = "Train on more rows, or lower `params.steps`." if has_steps else "Train on more rows."
        monitor.warn("copies_training_rows", f"{message} {cure}")
