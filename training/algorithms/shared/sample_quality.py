"""How good, how varied and how novel a generator's samples are, by their distances to the training rows."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from modelkiln.models.artifact.manifest import SAMPLE
from modelkiln.models.artifact.signature import IMAGES, NUMBERS
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.core.monitor import Monitor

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
NEIGHBOURS = 5
COPY_RATIO = 1 / 3  # of the distances to the nearest row and to the next (Yoon, Choi, Kwon and Ryu, 2023)
ROUNDING = 1e-3  # of a row's typical distance from the mean

MIN_SPACED_ROWS, MIN_SPACING = 50, 0.125
MIN_PRECISION, MIN_COVERAGE, MIN_SPREAD, MAX_EXCESS_COPIES = 0.3, 0.4, 0.4, 0.25


def assess_samples(
    draw: Callable[..., Batch], noise_width: int, data: TrainingSet
) -> dict[str, float | None]:
    """Measure `draw(noise, labels)` as users will see it, and warn of what is wrong with it."""
    rng, features = np.random.default_rng(data.seed), data.features
    chosen = rng.permutation(len(data.x))[:MAX_SAMPLES]
    labels = np.resize(data.y[chosen], max(len(chosen), MIN_SAMPLES)).astype(np.int64)
    drawn = draw(rng.standard_normal((len(labels), noise_width), np.float32), labels)[SAMPLE]
    restored = features.restore(drawn, snap=True)
    samples, rows = (x.reshape(len(x), -1) for x in (features.transform(restored), data.x))
    if IMAGES not in restored:  # no column may outweigh the others by its units
        numbers = restored[NUMBERS].shape[1] if NUMBERS in restored else 0
        spread = rows.std(axis=0)
        scale = np.where((np.arange(len(spread)) < numbers) & (spread > 0), spread, 1)
        samples, rows = ((x - rows.mean(axis=0)) / scale for x in (samples, rows))
    # Rows made of categories and whole numbers repeat by nature.
    discrete = IMAGES not in restored and not (restored.get(NUMBERS, np.zeros(1)) % 1).any()
    quality = measure(samples, labels, rows, data.y, chosen, discrete=discrete)
    warn_about_samples(quality, data.monitor)
    return {name: value if np.isfinite(value) else None for name, value in quality.items()}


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


def warn_about_samples(quality: dict[str, float], monitor: Monitor) -> None:
    realistic = quality["precision"] >= MIN_PRECISION
    collapsed = quality["spread"] < MIN_SPREAD or (realistic and quality["spacing"] < MIN_SPACING)
    if collapsed or (realistic and quality["coverage"] < MIN_COVERAGE):
        monitor.warn(
            "mode_collapse",
            "The generator has collapsed: its samples vary too little, and come near only "
            f"{quality['coverage']:.0%} of the training rows. Raise `params.steps`, or lower "
            "`params.learning_rate`.",
        )
    elif not realistic:
        monitor.warn(
            "poor_samples",
            f"Only {quality['precision']:.0%} of the samples resemble training rows. Raise `params.steps`.",
        )
    if quality["copied"] > quality["copied_by_chance"] + MAX_EXCESS_COPIES:
        monitor.warn(
            "copies_training_rows",
            f"{quality['copied']:.0%} of the samples are near copies of training rows, so do not treat them "
            "as new or as anonymous. Train on more rows, or lower `params.steps`.",
        )
