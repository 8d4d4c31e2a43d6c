"""The likelihoods of sparse Bayesian learning. A design Φᵀ is (functions, rows)."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, log_expit

from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights

MAX_PRECISION = 1e6  # of the noise on a standardised target
CHUNK_ROWS = 2048


def _weighted_gram(design: Array, precisions: Array) -> Array:
    gram, roots = np.zeros((len(design), len(design))), np.sqrt(precisions)
    for start in range(0, len(roots), CHUNK_ROWS):
        chunk = design[:, start : start + CHUNK_ROWS] * roots[start : start + CHUNK_ROWS]
        gram += chunk @ chunk.T
    return gram


class Likelihood(ABC):
    """A likelihood, taken as Gaussian near the most probable weights, with a precision B for each row."""

    def __init__(self, rows: int, counts: Weights) -> None:
        self._counts = np.ones(rows) if counts is None else counts
        self.min_gain = 1e-6 * max(self._counts.sum(), 1000)
        """What a step has to add to the log marginal likelihood."""

    @abstractmethod
    def find_mode(self, active: list[int], alphas: Array, start: Array) -> tuple[Array, float]:
        """Return the most probable weights and their log-likelihood. The other methods refer to them."""

    @abstractmethod
    def products(self, chosen: list[int]) -> Array:
        """Φᵀ B Φ for all functions against the chosen."""

    @abstractmethod
    def squares_and_slopes(self) -> tuple[Array, Array]:
        """The diagonal of Φᵀ B Φ, and the log-likelihood's slope along each function."""


class Gaussian(Likelihood):
    """Regression, with a standardised target."""

    def __init__(self, design: Array, target: Array, counts: Weights = None) -> None:
        super().__init__(len(target), counts)
        self._gram, self._moments = _weighted_gram(design, self._counts), design @ (self._counts * target)
        self._rows, self._total, self.precision = self._counts.sum(), self._counts @ target**2, 10.0

    def find_mode(self, active: list[int], alphas: Array, start: Array) -> tuple[Array, float]:
        gram, moments = self._gram[np.ix_(active, active)], self._moments[active]
        for first_pass in True, False:
            hessian = self.precision * gram + np.diag(alphas)
            weights = np.linalg.solve(hessian, self.precision * moments)
            errors = max(self._total - weights @ (2 * moments - gram @ weights), 1e-12)
            if first_pass and active:
                free = self._rows - len(active) + alphas @ np.diag(np.linalg.inv(hessian))
                self.precision = min(max(free, 1e-3) / errors, MAX_PRECISION)
        self._slopes = self.precision * (self._moments - weights @ self._gram[active])
        return weights, (self._rows * np.log(self.precision / (2 * np.pi)) - self.precision * errors) / 2

    def products(self, chosen: list[int]) -> Array:
        return np.asarray(self.precision * self._gram[chosen].T)

    def squares_and_slopes(self) -> tuple[Array, Array]:
        return self.precision * np.diag(self._gram), self._slopes


class Bernoulli(Likelihood):
    """Two classes, by Laplace's approximation."""

    def __init__(self, design: Array, positive: Array, counts: Weights = None) -> None:
        super().__init__(len(positive), counts)
        self._design, self._signs = design, np.where(positive, 1.0, -1.0)

    def find_mode(self, active: list[int], alphas: Array, start: Array) -> tuple[Array, float]:
        # A copy of a few functions is quicker to read, and one of many would double the memory.
        few = 8 * len(active) < len(self._design)
        design = self._design[active] if few else self._design
        positions = list(range(len(active))) if few else active

        def margins_of(weights: Array) -> Array:
            return np.asarray(self._signs * (np.bincount(positions, weights, len(design)) @ design))

        def log_posterior(weights: Array, margins: Array) -> float:
            return float(self._counts @ log_expit(margins) - alphas @ weights**2 / 2)

        weights, margins = start, margins_of(start) if active else np.zeros(len(self._signs))
        for _ in range(100):
            wrong = expit(-margins)
            self._errors = self._counts * self._signs * wrong
            self._precisions = self._counts * wrong * (1 - wrong)
            gradient, gram = (
                (design @ self._errors)[positions] - alphas * weights,
                _weighted_gram(design, self._precisions),
            )
            step = np.linalg.solve(gram[np.ix_(positions, positions)] + np.diag(alphas), gradient)
            if gradient @ step < self.min_gain**2 / 100:
                break
            current, move = log_posterior(weights, margins), margins_of(step)
            while log_posterior(weights + step, margins + move) < current and gradient @ step > 1e-12:
                step, move = step / 2, move / 2
            weights, margins = weights + step, margins + move
        self._gram = None if few else gram
        return weights, float(self._counts @ log_expit(margins))

    def products(self, chosen: list[int]) -> Array:
        if self._gram is not None:
            return self._gram[:, chosen]
        weighted = self._design[chosen]
        weighted *= self._precisions
        return np.asarray(self._design @ weighted.T)

    def squares_and_slopes(self) -> tuple[Array, Array]:
        squares = np.einsum("ij,ij,j->i", self._design, self._design, self._precisions)
        return squares, self._design @ self._errors
