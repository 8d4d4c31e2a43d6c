"""A synthetic seismic section: `hankel` removes its noise, and fills its dead traces.

For comparison, `dictionary` and `low_rank` do the same from overlapping patches. Every model learns from the
damaged section alone.
"""

from typing import Any

import numpy as np
from common import canvas, save, start
from numpy.lib.stride_tricks import sliding_window_view

kiln, flags = start(__doc__)

rng = np.random.default_rng(0)
SAMPLES, TRACES = (64, 48) if flags.quick else (160, 120)
PATCH, NOISE, DEAD = (8, 8), 0.25, 0.2

# Ricker wavelets along folded layers, which a fault shifts.
time, trace = np.mgrid[:SAMPLES, :TRACES]
clean = np.zeros(time.shape)
for depth in range(0, SAMPLES, 16):
    horizon = depth + rng.uniform(-3, 3) + (3 + depth / 25) * np.sin(trace / 22) + 6 * (trace + time / 4 > 90)
    phase = (0.3 * (time - horizon)) ** 2
    clean += rng.choice([-1, 1]) * rng.uniform(0.6, 1) * (1 - 2 * phase) * np.exp(-phase)

noisy = clean + rng.normal(0, NOISE, clean.shape)
dead = rng.permutation(TRACES)[: int(DEAD * TRACES)]
gappy = clean + rng.normal(0, NOISE / 10, clean.shape)
gappy[:, dead] = np.nan


def by_hankel(section: np.ndarray, model: str) -> np.ndarray:
    """Each row is one moment across all the traces, along which the layers make a few slow waves."""
    kiln.train(model, section, algorithm="hankel", params={"window": 12}, promote="always")
    return np.array(kiln.project(model, section, reconstruct=True)["reconstructions"])


def by_patches(section: np.ndarray, model: str, **how: Any) -> np.ndarray:
    """Each sample becomes the mean of all the rebuilt patches that cover it."""
    windows = sliding_window_view(section, PATCH)
    patches = windows.reshape(-1, PATCH[0] * PATCH[1])
    kiln.train(
        model, rng.permutation(patches)[:5000], preprocess={"scale": "standard"}, promote="always", **how
    )
    rebuilt = np.reshape(kiln.project(model, patches, reconstruct=True)["reconstructions"], windows.shape)
    total, covers = np.zeros(section.shape), np.zeros(section.shape)
    for down, across in np.ndindex(PATCH):
        place = np.s_[down : down + windows.shape[0], across : across + windows.shape[1]]
        total[place] += rebuilt[:, :, down, across]
        covers[place] += 1
    return total / covers


def error(section: np.ndarray, traces: Any = slice(None)) -> float:
    return float(np.sqrt(np.mean((np.nan_to_num(section) - clean)[:, traces] ** 2)))


denoised, filled = by_hankel(noisy, "example-denoiser"), by_hankel(gappy, "example-filler")
sparse = {"atoms": 32, "transform_alpha": 1, "steps": 20 if flags.quick else 100}
by_dictionary = by_patches(noisy, "example-patch-denoiser", algorithm="dictionary", params=sparse)
by_low_rank = by_patches(gappy, "example-patch-filler", algorithm="low_rank", params={"components": 12})

panels = [
    ("The truth", clean),
    (f"With noise\nRMS error {error(noisy):.2f}", noisy),
    (f"By hankel\nRMS error {error(denoised):.2f}", denoised),
    (f"By dictionary\nRMS error {error(by_dictionary):.2f}", by_dictionary),
    ("The truth", clean),
    (f"With {len(dead)} dead traces\ntheir RMS error {error(gappy, dead):.2f}", gappy),
    (f"By hankel\ntheir RMS error {error(filled, dead):.2f}", filled),
    (f"By low_rank\ntheir RMS error {error(by_low_rank, dead):.2f}", by_low_rank),
]
figure = canvas(12, 8.4, "Restoring a seismic section from its own structure")
for axes, (title, section) in zip(figure.subplots(2, 4).flat, panels, strict=True):
    axes.imshow(section, cmap="RdBu_r", vmin=-1.1, vmax=1.1, interpolation="nearest")
    axes.set(title=title, xlabel="trace", ylabel="time sample", facecolor="dimgrey")
    axes.label_outer()
save(figure, flags)
