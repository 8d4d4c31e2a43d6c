"""Kernel principal component analysis (Schölkopf et al. 1998)."""

import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.pipeline import make_pipeline

from modelkiln.models.artifact.manifest import PROJECTION
from modelkiln.models.catalog.kernels import KernelPca
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.kernel.dispatch import fit_with_kernel
from modelkiln.training.algorithms.kernel.nystrom import MIN_EIGENVALUE, Basis
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.kernels import Kernel


def train(params: KernelPca, data: TrainingSet) -> Fit:
    if not np.ptp(data.x, axis=0).any():
        raise Invalid("All training rows are the same, so there is no direction to project on.")
    return fit_with_kernel(params, data, exactly=_solve, approximately=_approximate)


def _too_few_directions(params: KernelPca, found: str) -> Invalid:
    return Invalid(
        f"`params.components` is {params.components}, and under this kernel the rows vary in {found} "
        "directions. Ask for fewer, or choose another kernel or `params.gamma`."
    )


def _check_rank(params: KernelPca, eigenvalues: Array) -> None:
    rank = int((eigenvalues > MIN_EIGENVALUE * eigenvalues.max()).sum())
    if rank < params.components:
        raise _too_few_directions(params, f"only {rank}")


def _solve(params: KernelPca, data: TrainingSet, kernel: Kernel) -> Fit:
    rows = len(data.x)
    solver = "arpack" if rows > 500 and params.components < rows / 50 else "dense"
    model = KernelPCA(params.components, **kernel.arguments(), eigen_solver=solver, random_state=data.seed)
    try:
        model.fit(data.x)
    except ValueError as error:
        if "negative" not in str(error):
            raise
        raise _too_few_directions(params, "fewer") from None
    _check_rank(params, model.eigenvalues_)
    # Centring a new row's kernel values is linear in them, so it folds into the weights and a bias.
    axes = model.eigenvectors_ / np.sqrt(model.eigenvalues_)
    weights = axes - axes.mean(axis=0)
    bias = (model.transform(data.x[:1]) - kernel.matrix(data.x[:1], data.x) @ weights)[0]

    def build(graph: Graph, x: Value) -> Tensors:
        return {PROJECTION: kernel.expansion(graph, x, data.x, weights, bias, np.float64)}

    details = {"eigenvalues": model.eigenvalues_.tolist()}
    return Fit(lambda x: {PROJECTION: model.transform(x)}, [build], portable=model, details=details)


def _approximate(params: KernelPca, data: TrainingSet, kernel: Kernel) -> Fit:
    """Fit PCA to the Nyström features, whose scatter matrix has the centred Gram matrix's eigenvalues."""
    basis, rows = Basis.approximate(params, data, kernel), len(data.x)
    near_mean = basis.features(data.x[:: rows // 1000 + 1]).mean(axis=0)  # or the sums would cancel
    scatter, total = np.zeros((len(near_mean),) * 2), np.zeros(len(near_mean))
    for _, features in basis.chunks(data.x, data.monitor):
        features -= near_mean
        scatter += features.T @ features
        total += features.sum(axis=0)
    values, axes = np.linalg.eigh(scatter - np.outer(total, total) / rows)
    values, axes = values[::-1][: params.components], axes[:, ::-1][:, : params.components]
    _check_rank(params, values)
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(params.components)])
    centre = (near_mean + total / rows) @ axes
    pipeline = make_pipeline(
        basis._replace(normalisation=basis.normalisation @ axes).portable(),
        Scaling(centre, np.ones(len(centre))).scaler(),
    )
    return Fit(
        reference=lambda x: {PROJECTION: pipeline.transform(x)},
        builders=[lambda graph, x: {PROJECTION: basis.build(graph, x, axes, -centre)}],
        portable=pipeline,
        details={"eigenvalues": values.tolist()} | basis.details,
    )
