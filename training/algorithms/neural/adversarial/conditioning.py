"""Conditions both networks of a GAN on a row's label, and on its cluster.

Left to itself a generator drops a small, distant cluster, since the way there leads through rows that look
false. Told which to draw from, it cannot (Liu, Wang, Bau, Zhu and Torralba, 2020).
"""

import numpy as np
import torch
from scipy.special import ndtri
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import one_hot

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value

MAX_CLUSTERS, ROWS_PER_CLUSTER, CLUSTERED_ROWS = 32, 25, 4096
MIN_CLUSTER = 5  # rows; a generator would learn fewer by heart


class Conditioning:
    """The label and the cluster, one-hot and side by side. A sample's last noise value picks its cluster."""

    def __init__(self, rows: Array, y: Array, classes: int, seed: int) -> None:
        y, clusters = y.astype(np.int64), _cluster(rows.reshape(len(rows), -1), seed)
        counts = np.zeros((max(classes, 1), clusters.max() + 1))
        np.add.at(counts, (y, clusters), 1)
        counts[~counts.any(axis=1)] = counts.sum(axis=0)  # a class that only the test rows have
        shares = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0))) / counts.sum(axis=1, keepdims=True)
        self.bounds: Array = ndtri(shares).astype(np.float32)
        """By label, the edges that cut the standard normal into the clusters' shares."""
        self.width = classes + counts.shape[1]
        self._classes, self._y, self._clusters = classes, torch.tensor(y), torch.tensor(clusters)

    def centres(self, rows: Array) -> Array:
        """Return (width, features), such that a row's conditions times it is the mean of its cluster."""
        clusters, centres = self._clusters.numpy(), np.zeros((self.width, rows.shape[1]), np.float32)
        for cluster in np.unique(clusters):
            centres[self._classes + cluster] = rows[clusters == cluster].mean(axis=0)
        return centres

    def of_rows(self, rows: Tensor) -> Tensor:
        return self._join(self._y[rows], one_hot(self._clusters[rows], self.width - self._classes))

    def of_samples(self, noise: Tensor, labels: Tensor) -> Tensor:
        edges, pick = torch.from_numpy(self.bounds)[labels], noise[:, -1:]
        return self._join(labels, (edges[:, :-1] <= pick) & (pick < edges[:, 1:]))

    def _join(self, labels: Tensor, clusters: Tensor) -> Tensor:
        return torch.cat([labels[:, None] == torch.arange(self._classes), clusters], dim=1).float()

    def build(self, graph: Graph, noise: Value, labels: Value | None) -> Value:
        """Compute `of_samples` in the graph."""
        op, pick = graph.op, graph.op.Gather(noise, graph.indexes([-1]), axis=1)
        low, high = (graph.constant(edges, np.float32) for edges in (self.bounds[:, :-1], self.bounds[:, 1:]))
        parts = []
        if labels is not None:
            low, high = op.Gather(low, labels), op.Gather(high, labels)
            parts.append(op.Equal(graph.reshape_rows(labels, 1), graph.indexes(range(self._classes))))
        parts.append(op.And(op.LessOrEqual(low, pick), op.Less(pick, high)))
        return graph.side_by_side([graph.cast(part, np.float32) for part in parts])


def _cluster(rows: Array, seed: int) -> Array:
    """Return each row's k-means cluster, with the rows of tiny clusters given to the others."""
    sample = rows[np.random.default_rng(seed).permutation(len(rows))[:CLUSTERED_ROWS]]
    count = min(len(sample) // ROWS_PER_CLUSTER, MAX_CLUSTERS)
    if count < 2:
        return np.zeros(len(rows), np.int64)
    with threadpool_limits(1, "openmp"):  # threads add up their sums in any order
        found = KMeans(count, max_iter=20, random_state=seed).fit(sample)
    large = np.bincount(found.labels_, minlength=count) >= MIN_CLUSTER
    return np.asarray(pairwise_distances_argmin(rows, found.cluster_centers_[large]), np.int64)
