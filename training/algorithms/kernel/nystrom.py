"""The Nyström approximation: kernel methods as linear models (Williams and Seeger 2001)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from scipy.sparse import eye_array
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.catalog.kernels import KernelMethod
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.shared.solving import sample_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.estimators import with_weights
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.kernels import Kernel

CHUNK_ROWS = 2048
MIN_EIGENVALUE = 1e-10  # of the largest: the others are rounding, or negative under the sigmoid kernel


class Basis(NamedTuple):
    """A feature map, K(row, vectors) @ normalisation. Where either matrix is the identity, it is sparse."""

    kernel: Kernel
    vectors: Array
    normalisation: Array

    @classmethod
    def whitened(cls, kernel: Kernel, vectors: Array) -> "Basis":
        """Return features whose inner products are the kernel's, as far as these vectors span it."""
        if kernel.kernel == "linear" and vectors.shape[1] <= len(vectors):
            return cls._columns(kernel, vectors.shape[1])
        values, axes = np.linalg.eigh(kernel.matrix(vectors, vectors))
        kept = values > MIN_EIGENVALUE * np.abs(values).max()
        if not kept.any():
            return cls(kernel, vectors[:1], np.zeros((1, 1)))
        return cls(kernel, vectors, axes[:, kept] / np.sqrt(values[kept]))

    @classmethod
    def approximate(cls, params: KernelMethod, data: TrainingSet, kernel: Kernel) -> "Basis":
        """Return a basis of landmarks. The linear kernel needs none: its features are the columns."""
        if kernel.kernel == "linear":
            return cls._columns(kernel, data.x.shape[1])
        return cls.whitened(kernel, landmarks(params, data))

    @classmethod
    def _columns(cls, kernel: Kernel, count: int) -> "Basis":
        identity = eye_array(count, format="csr")
        return cls(kernel, identity, identity)

    @property
    def details(self) -> dict[str, Any]:
        return {} if self.kernel.kernel == "linear" else {"landmarks": len(self.vectors)}

    def features(self, x: Array) -> Array:
        return np.asarray(self.kernel.matrix(x, self.vectors) @ self.normalisation)

    def chunks(self, x: Array, monitor: Monitor) -> Iterator[tuple[slice, Array]]:
        for start in range(0, len(x), CHUNK_ROWS):
            monitor.progress(start / len(x), "computing the kernel")
            rows = slice(start, start + CHUNK_ROWS)
            yield rows, self.features(x[rows])

    def portable(self) -> Nystroem:
        step = Nystroem(**self.kernel.arguments(), n_components=self.vectors.shape[0])
        step.components_, step.normalization_ = self.vectors, self.normalisation.T
        step.n_features_in_ = self.vectors.shape[1]
        return step

    def build(
        self, graph: Graph, x: Value, weights: Array, bias: Array, dtype: npt.DTypeLike = np.float64
    ) -> Value:
        """Compute features @ weights + bias in the graph."""
        return self.kernel.expansion(graph, x, self.vectors, self.normalisation @ weights, bias, dtype)

    def regression(self, weights: Array, bias: float, details: dict[str, Any]) -> Fit:
        pipeline = make_pipeline(self.portable(), with_weights(LinearRegression(), weights, bias))
        return Fit(
            reference=lambda x: {PREDICTION: pipeline.predict(x)},
            builders=[lambda graph, x: {PREDICTION: self.build(graph, x, weights, np.array(bias))}],
            portable=pipeline,
            details=details,
        )


def landmarks(params: KernelMethod, data: TrainingSet) -> Array:
    """Sample the rows that span the approximation, and warn of it unless it was asked for."""
    chosen = sample_rows(len(data.x), params.landmarks, data.seed, data.weights)
    if params.exact is None:
        data.monitor.warn(
            "approximate",
            f"With over {params.exact_rows:,} training rows, `{params.name}` used the Nyström "
            f"approximation on {len(chosen):,} of them. Raise `params.landmarks` to come closer, or set "
            "`params.exact` to true, which costs at least the square of the rows.",
        )
    return data.x[chosen]
