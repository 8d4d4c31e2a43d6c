"""Sparse Bayesian learning by fast marginal-likelihood maximisation (Tipping and Faul 2003).

Each basis function's weight has a prior precision α of its own. A step adds, reweights or deletes the one
function that raises the marginal likelihood most, and updates the posterior by rank one. Every few steps
the posterior is computed anew, with the noise re-estimated or the classifier's mode found again.
"""

from typing import NamedTuple

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.kernel.likelihoods import Likelihood
from modelkiln.training.core.monitor import Monitor

LEAST_NOVELTY = 1e-9  # of a function's square: any less of it outside the model is rounding
PATIENCE = 10  # rounds: the classifier's approximation moves with each step, so steps can go in circles


class Posterior:
    """Over the active functions' weights, with the paper's sparsity S and quality Q of every function."""

    def __init__(self, likelihood: Likelihood, active: list[int], alphas: Array, start: Array) -> None:
        self._likelihood, self.active, self.alphas = likelihood, list(active), alphas.copy()
        self.weights, fit = likelihood.settle(active, alphas, start)
        self._squares, self._quality = likelihood.squares_and_slopes()
        self._products = likelihood.products(active)
        inverse_root = np.linalg.inv(np.linalg.cholesky(self._products[active] + np.diag(alphas)))
        self._covariance = inverse_root.T @ inverse_root
        self._sparsity = self._squares - np.square(self._products @ inverse_root.T).sum(axis=1)
        occam = np.log(np.diag(inverse_root) * np.sqrt(alphas)).sum()
        self.evidence = float(fit - alphas @ self.weights**2 / 2 + occam)

    def step(self) -> bool:
        """Whether there was a step worth taking."""
        variances = np.diag(self._covariance)
        s, q = self._sparsity.copy(), self._quality.copy()  # as if the function itself were left out
        s[self.active], q[self.active] = 1 / variances - self.alphas, self.weights / variances
        wanted = (q**2 > s) & (s > LEAST_NOVELTY * self._squares)
        ratios = np.divide(q**2, s, out=np.ones(len(s)), where=wanted)
        gains = (ratios - 1 - np.log(ratios)) / 2
        gains[self.active] -= (np.log(self.alphas * variances) + self.weights**2 / variances) / 2
        # A function that is not wanted goes however little that gains, since sparsity is the point.
        least = self._likelihood.least_gain
        spent = [i for i in self.active if not wanted[i] and gains[i] > -least]
        best = spent[0] if spent else int(gains.argmax())
        if not spent and gains[best] < least:
            return False
        alpha = s[best] / (ratios[best] - 1) if wanted[best] else np.inf
        if best in self.active:
            self._reweight(self.active.index(best), alpha)
        else:
            self._add(best, alpha)
        return bool((np.diag(self._covariance) > 0).all())

    def _reweight(self, place: int, alpha: float) -> None:
        column, weight = self._covariance[place].copy(), self.weights[place]
        factor = 1 / (column[place] + 1 / (alpha - self.alphas[place]))
        effect = self._products @ column
        self._sparsity += factor * effect**2
        self._quality = self._quality + factor * weight * effect
        self.weights = self.weights - factor * weight * column
        self._covariance -= factor * np.outer(column, column)
        self.alphas[place] = alpha
        if alpha == np.inf:
            del self.active[place]
            self.alphas, self.weights = np.delete(self.alphas, place), np.delete(self.weights, place)
            self._covariance = np.delete(np.delete(self._covariance, place, axis=0), place, axis=1)
            self._products = np.delete(self._products, place, axis=1)

    def _add(self, function: int, alpha: float) -> None:
        column = self._likelihood.products([function])[:, 0]
        variance = 1 / (alpha + self._sparsity[function])
        weight, overlap = variance * self._quality[function], self._covariance @ self._products[function]
        effect, direction = column - self._products @ overlap, np.append(-overlap, 1)
        self._sparsity -= variance * effect**2
        self._quality = self._quality - weight * effect
        self.weights = np.append(self.weights, 0) + weight * direction
        self._covariance = np.pad(self._covariance, (0, 1)) + variance * np.outer(direction, direction)
        self._products = np.column_stack([self._products, column])
        self.active.append(function)
        self.alphas = np.append(self.alphas, alpha)


class Solution(NamedTuple):
    active: list[int]
    alphas: Array
    weights: Array
    evidence: float
    converged: bool


def maximise(likelihood: Likelihood, most_steps: int, monitor: Monitor) -> Solution:
    posterior = Posterior(likelihood, [], np.zeros(0), np.zeros(0))
    best, steps, idle = Solution([], np.zeros(0), np.zeros(0), posterior.evidence, False), 0, 0
    while idle < PATIENCE:
        if steps >= most_steps or (steps and monitor.out_of_time()):
            return best
        for _ in range(min(2 + len(posterior.active) // 2, most_steps - steps)):
            if not posterior.step():
                idle += 2
                break
            steps += 1
        try:
            posterior = Posterior(likelihood, posterior.active, posterior.alphas, posterior.weights)
        except np.linalg.LinAlgError:  # the functions have become dependent, as far as float64 can tell
            break
        idle = 0 if posterior.evidence > best.evidence + likelihood.least_gain else idle + 1
        if posterior.evidence > best.evidence:
            now = posterior
            best = Solution(list(now.active), now.alphas.copy(), now.weights, now.evidence, False)
    return best._replace(converged=True)
