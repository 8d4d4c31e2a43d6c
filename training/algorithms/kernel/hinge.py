"""A linear support vector machine by Newton's method in the primal (Chapelle 2007).

It minimises ½ |w|² + Σ cost · (how far a row's score lies outside its bounds), with the corners of that loss
rounded off. LIBLINEAR would copy the features at 16 bytes each; here they stay in place, in float32.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from modelkiln.models.common.types import Array
from modelkiln.training.core.monitor import Monitor

CORNER = 0.05  # the width over which the loss bends
MAX_STEPS, TOLERANCE, PIECE_ROWS = 200, 1e-5, 2048


class Rows(NamedTuple):
    """Rows of one cost. A class wants its scores in [1, ∞) or (−∞, −1], a regression near its target."""

    features: Array
    low: Array | float
    high: Array | float
    cost: float

    def leading(self, share: float) -> "Rows":
        count = math.ceil(share * len(self.features))
        low, high = (end[:count] if isinstance(end, np.ndarray) else end for end in (self.low, self.high))
        return Rows(self.features[:count], low, high, self.cost)

    def scores(self, weights: Array) -> Array:
        return np.asarray((self.features @ weights.astype(np.float32)).astype(float))

    def slopes(self, scores: Array) -> Array:
        """Of the loss, from −1 to 1; a row with any is a support vector."""
        return np.asarray(((scores - scores.clip(self.low, self.high)) / CORNER).clip(-1, 1))

    def loss(self, scores: Array) -> float:
        slopes = self.slopes(scores)
        return self.cost * float(slopes @ (scores - scores.clip(self.low, self.high) - slopes * CORNER / 2))


def minimise(groups: list[Rows], weights: Array, monitor: Monitor) -> tuple[Array, bool]:
    """The weights, from these as a start, and whether they converged."""
    scores = [rows.scores(weights) for rows in groups]
    for _ in range(MAX_STEPS):
        slopes = [rows.slopes(own) for rows, own in zip(groups, scores, strict=True)]
        gradient, loss = weights.copy(), weights @ weights / 2
        for rows, own, slope in zip(groups, scores, slopes, strict=True):
            gradient += rows.cost * (slope.astype(np.float32) @ rows.features)
            loss += rows.loss(own)
        direction = -_solve_curvature(groups, slopes, gradient)
        if -gradient @ direction <= TOLERANCE * loss:
            return weights, True
        moves = [rows.scores(direction) for rows in groups]
        if not (length := _best_length(groups, weights, direction, scores, moves)):
            return weights, True  # what is left of the gradient is rounding
        weights = weights + length * direction
        scores = [own + length * move for own, move in zip(scores, moves, strict=True)]
        if monitor.out_of_time():
            break
    return weights, False


def _solve_curvature(groups: list[Rows], slopes: list[Array], gradient: Array) -> Array:
    """The Hessian is I + BᵀB, where B holds the rows that lie on a rounded corner."""
    corners = [np.flatnonzero((slope != 0) & (np.abs(slope) < 1)) for slope in slopes]
    pieces = (
        rows.features[corner[start : start + PIECE_ROWS]] * np.sqrt(np.float64(rows.cost / CORNER))
        for rows, corner in zip(groups, corners, strict=True)
        for start in range(0, len(corner), PIECE_ROWS)
    )
    if (count := sum(map(len, corners))) < len(gradient):  # Woodbury's identity gives a smaller system
        bent = np.vstack([np.empty((0, len(gradient))), *pieces])
        return (
            np.asarray(gradient - _solve_near_identity(bent @ bent.T, bent @ gradient) @ bent)
            if count
            else gradient
        )
    return _solve_near_identity(np.asarray(sum(piece.T @ piece for piece in pieces)), gradient)


def _solve_near_identity(gram: Array, vector: Array) -> Array:
    one = max(1, 1e-13 * np.trace(gram))  # beside huge features, 1 itself would be lost in the rounding
    return np.asarray(np.linalg.solve(gram + one * np.eye(len(gram)), vector))


def _best_length(
    groups: list[Rows], weights: Array, direction: Array, scores: list[Array], moves: list[Array]
) -> float:
    def slope(length: float) -> float:
        each = zip(groups, scores, moves, strict=True)
        of_loss = sum(rows.cost * (rows.slopes(own + length * move) @ move) for rows, own, move in each)
        return float((weights + length * direction) @ direction + of_loss)

    if slope(0) >= 0:
        return 0
    far = 1
    while slope(far) < 0:
        far *= 4
    return float(brentq(slope, 0, far, xtol=1e-300, rtol=1e-3, disp=False))
