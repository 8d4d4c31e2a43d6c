"""A linear support vector machine by Newton's method in the primal (Chapelle 2007).

It minimises ½ |w|² + Σ cost · (how far a row's score lies outside its bounds), with the corners of that
loss rounded off. LIBLINEAR would copy the features at 16 bytes each; here they stay in place, in float32.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from modelkiln.models.common.types import Array
from modelkiln.training.core.monitor import Monitor

SMOOTHING = 0.05  # the width over which the loss bends
MAX_STEPS, TOLERANCE, CHUNK_ROWS = 200, 1e-5, 2048


class RowGroup(NamedTuple):
    """Rows, with the bounds of their scores and their costs. A class's bounds are [1, ∞) or (−∞, −1]."""

    features: Array
    low: Array | float
    high: Array | float
    costs: Array

    def head(self, share: float) -> "RowGroup":
        count = math.ceil(share * len(self.features))
        low, high = (end[:count] if isinstance(end, np.ndarray) else end for end in (self.low, self.high))
        return RowGroup(self.features[:count], low, high, self.costs[:count])

    def scores(self, weights: Array) -> Array:
        return np.asarray((self.features @ weights.astype(np.float32)).astype(float))

    def slopes(self, scores: Array) -> Array:
        """Return the loss's slopes, from −1 to 1. A row whose slope is not zero is a support vector."""
        return np.asarray(((scores - scores.clip(self.low, self.high)) / SMOOTHING).clip(-1, 1))

    def loss(self, scores: Array) -> float:
        slopes = self.slopes(scores)
        outside = scores - scores.clip(self.low, self.high)
        return float((self.costs * slopes) @ (outside - slopes * SMOOTHING / 2))


def minimise(groups: list[RowGroup], weights: Array, monitor: Monitor) -> tuple[Array, bool]:
    """Minimise from these weights, and return the solution and whether it converged."""
    scores = [rows.scores(weights) for rows in groups]
    for _ in range(MAX_STEPS):
        slopes = [rows.slopes(score) for rows, score in zip(groups, scores, strict=True)]
        gradient, loss = weights.copy(), weights @ weights / 2
        for rows, score, slope in zip(groups, scores, slopes, strict=True):
            gradient += (rows.costs * slope).astype(np.float32) @ rows.features
            loss += rows.loss(score)
        direction = -_newton_step(groups, slopes, gradient)
        if -gradient @ direction <= TOLERANCE * loss:
            return weights, True
        moves = [rows.scores(direction) for rows in groups]
        length = _line_search(groups, weights, direction, scores, moves)
        if not length:
            return weights, True  # what is left of the gradient is rounding
        weights = weights + length * direction
        scores = [score + length * move for score, move in zip(scores, moves, strict=True)]
        if monitor.out_of_time():
            break
    return weights, False


def _newton_step(groups: list[RowGroup], slopes: list[Array], gradient: Array) -> Array:
    """Solve by the Hessian, which is I + BᵀB, where B holds the rows that lie on a rounded corner."""
    corners = [np.flatnonzero((slope != 0) & (np.abs(slope) < 1)) for slope in slopes]
    chunks = (
        rows.features[chunk] * np.sqrt(rows.costs[chunk, None] / SMOOTHING)
        for rows, corner in zip(groups, corners, strict=True)
        for chunk in np.split(corner, range(CHUNK_ROWS, len(corner), CHUNK_ROWS))
    )
    count = sum(map(len, corners))
    if not count:
        return gradient
    if count < len(gradient):  # Woodbury's identity gives a smaller system
        b = np.vstack(list(chunks))
        return np.asarray(gradient - _solve_near_identity(b @ b.T, b @ gradient) @ b)
    return _solve_near_identity(np.asarray(sum(chunk.T @ chunk for chunk in chunks)), gradient)


def _solve_near_identity(gram: Array, vector: Array) -> Array:
    one = max(1, 1e-13 * np.trace(gram))  # beside huge features, 1 itself would be lost in the rounding
    return np.asarray(np.linalg.solve(gram + one * np.eye(len(gram)), vector))


def _line_search(
    groups: list[RowGroup], weights: Array, direction: Array, scores: list[Array], moves: list[Array]
) -> float:
    def slope(length: float) -> float:
        each = zip(groups, scores, moves, strict=True)
        of_loss = sum(rows.slopes(score + length * move) @ (rows.costs * move) for rows, score, move in each)
        return float((weights + length * direction) @ direction + of_loss)

    if slope(0) >= 0:
        return 0
    upper = 1
    while slope(upper) < 0:
        upper *= 4
    return float(brentq(slope, 0, upper, xtol=1e-300, rtol=1e-3, disp=False))
