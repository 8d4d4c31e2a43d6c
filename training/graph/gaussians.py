"""Several Gaussians: the density of each, and samples from a chosen one."""

from typing import NamedTuple

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value

FAR = 1e100  # deviations: still finite when squared and summed


class Gaussians(NamedTuple):
    """k Gaussians over the same features."""

    means: Array
    """(k, features)"""
    roots: Array
    """Deviations, (k, features), or the covariances' lower Cholesky factors, (k, features, features). A
    factor that all share is held once: (1, features, features)."""

    def log_densities(self, graph: Graph, x: Value, offsets: Array) -> Value:
        """The log-density of each row under each Gaussian, (n, k), plus that Gaussian's offset."""
        op, width = graph.op, self.means.shape[1]
        if self.roots.ndim == 2:
            centred = op.Sub(graph.reshape_rows(x, 1, width), graph.constant(self.means))
            whitened, diagonals = op.Div(centred, graph.constant(self.roots)), self.roots
        else:
            inverses = np.linalg.inv(self.roots)
            rotated = op.MatMul(x, graph.constant(np.vstack(list(inverses)).T))
            centres = (inverses @ self.means[..., None])[..., 0]
            whitened = op.Sub(graph.reshape_rows(rotated, len(inverses), width), graph.constant(centres))
            diagonals = np.diagonal(self.roots, axis1=1, axis2=2)
        whitened = op.Clip(whitened, graph.constant(-FAR), graph.constant(FAR))
        squares = op.ReduceSumSquare(whitened, graph.indexes([2]), keepdims=0)
        peaks = offsets - np.log(diagonals * np.sqrt(2 * np.pi)).sum(axis=1)
        return op.Sub(graph.constant(peaks), op.Mul(squares, graph.constant(0.5)))

    def draw(self, noise: Array, label: Array) -> Array:
        """Turn standard normal noise into a sample of the Gaussian that each label names."""
        if self.roots.ndim == 2:
            return np.asarray(self.means[label] + self.roots[label] * noise)
        samples: Array = self.means[label]
        for i, root in enumerate(np.broadcast_to(self.roots, (len(self.means), *self.roots.shape[1:]))):
            samples[label == i] += noise[label == i] @ root.T
        return samples

    def build_draw(self, graph: Graph, noise: Value, label: Value) -> Value:
        """`draw` in ONNX operators."""
        op, (count, width) = graph.op, self.means.shape
        noise = graph.cast(noise, np.float64)
        if self.roots.ndim == 2:
            spread = op.Mul(noise, op.Gather(graph.constant(self.roots), label))
        elif len(self.roots) == 1:
            spread = op.MatMul(noise, graph.constant(self.roots[0].T))
        else:  # from every Gaussian, as a matrix for each row would take more memory
            every = op.MatMul(noise, graph.constant(np.vstack(list(self.roots)).T))
            places = op.Gather(graph.indexes(np.arange(count * width).reshape(count, width)), label)
            spread = op.GatherElements(every, places, axis=1)
        return op.Add(spread, op.Gather(graph.constant(self.means), label))
