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

MIN_SPARSITY = 1e-9  # of a function's square: any less of it outside the model is rounding
PATIENCE = 10  # rounds: the classifier's approximation moves with each step, so steps can go in circles


class Posterior:
    """The posterior of the active functions' weights, with every function's sparsity S and quality Q."""

    def __init__(self, likelihood: Likelihood, active: list[int], alphas: Array, start: Array) -> None:
        self._likelihood, self.active, self.alphas = likelihood, list(active), alphas.copy()
        self.weights, log_likelihood = likelihood.find_mode(active, alphas, start)
        self._squares, self._quality = likelihood.squares_and_slopes()
        self._products = likelihood.products(active)
        inverse_root = np.linalg.inv(np.linalg.cholesky(self._products[active] + np.diag(alphas)))
        self._covariance = inverse_root.T @ inverse_root
        self._sparsity = self._squares - np.square(self._products @ inverse_root.T).sum(axis=1)
        occam = np.log(np.diag(inverse_root) * np.sqrt(alphas)).sum()
        self.evidence = float(log_likelihood - alphas @ self.weights**2 / 2 + occam)

    def step(self) -> bool:
        """Add, reweight or delete one function, and return whether there was a step worth taking."""
        variances = np.diag(self._covariance)
        s, q = self._sparsity.copy(), self._quality.copy()  # as if the function itself were left out
        s[self.active], q[self.active] = 1 / variances - self.alphas, self.weights / variances
        relevant = (q**2 > s) & (s > MIN_SPARSITY * self._squares)
        ratios = np.divide(q**2, s, out=np.ones(len(s)), where=relevant)
        gains = (ratios - 1 - np.log(ratios)) / 2
        gains[self.active] -= (np.log(self.alphas * variances) + self.weights**2 / variances) / 2
        # An irrelevant function goes however little that gains, since sparsity is the point.
        min_gain = self._likelihood.min_gain
        irrelevant = [i for i in self.active if not relevant[i] and gains[i] > -min_gain]
        best = irrelevant[0] if irrelevant else int(gains.argmax())
        if not irrelevant and gains[best] < min_gain:
            return False
        alpha = s[best] / (ratios[best] - 1) if relevant[best] else np.inf
        if best in self.active:
            self._reweight(self.active.index(best), alpha)
        else:
            self._add(best, alpha)
        return bool((np.diag(self._covariance) > 0).all())

    def _reweight(self, position: int, alpha: float) -> None:
        column, weight = self._covariance[position].copy(), self.weights[position]
        factor = 1 / (column[position] + 1 / (alpha - self.alphas[position]))
        effect = self._products @ column
        self._sparsity += factor * effect**2
        self._quality = self._quality + factor * weight * effect
        self.weights = self.weights - factor * weight * column
        self._covariance -= factor * np.outer(column, column)
        self.alphas[position] = alpha
        if alpha == np.inf:
            del self.active[position]
            self.alphas, self.weights = np.delete(self.alphas, position), np.delete(self.weights, position)
            self._covariance = np.delete(np.delete(self._covariance, position, axis=0), position, axis=1)
            self._products = np.delete(self._products, position, axis=1)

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


def maximise(likelihood: Likelihood, max_steps: int, monitor: Monitor) -> Solution:
    """Return the functions and weights of the highest marginal likelihood found."""
    posterior = Posterior(likelihood, [], np.zeros(0), np.zeros(0))
    best, steps, idle = Solution([], np.zeros(0), np.zeros(0), posterior.evidence, False), 0, 0
    while idle < PATIENCE:
        if steps >= max_steps or (steps and monitor.out_of_time()):
            return best
        for _ in range(min(2 + len(posterior.active) // 2, max_steps - steps)):
            if not posterior.step():
                idle += 2
                break
            steps += 1
        try:
            posterior = Posterior(likelihood, posterior.active, posterior.alphas, posterior.weights)
        except np.linalg.LinAlgError:  # the functions have become dependent, as far as float64 can tell
            break
        idle = 0 if posterior.evidence > best.evidence + likelihood.min_gain else idle + 1
        if posterior.evidence > best.evidence:
            active, alphas = list(posterior.active), posterior.alphas.copy()
            best = Solution(active, alphas, posterior.weights, posterior.evidence, False)
    return best._replace(converged=True)
