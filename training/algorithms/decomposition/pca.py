"""Principal component analysis."""

import numpy as np

from modelkiln.models.artifact.manifest import PROJECTION, RECONSTRUCTION
from modelkiln.models.catalog.base import Size
from modelkiln.models.catalog.projections import Pca
from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.shared.details import by_name
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.features.derived import fit_pca
from modelkiln.training.features.scaling import ColumnStats
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import affine

DOMINANT_SHARE = 0.9


def train(params: Pca, data: TrainingSet) -> Fit:
    x = data.x
    components = params.components or min(2, *x.shape)
    params.check(Size(len(x), x.shape[1], classes=0))  # the split may have left out some categories
    stats = ColumnStats.of(x, data.weights)
    pca = fit_pca(x, stats, components, data.weights, whiten=params.whiten, seed=data.seed)
    _warn_of_a_dominant_column(data, np.square(stats.deviation / stats.deviation.max()))
    if params.whiten and pca.explained_variance_[-1] < 1e-14 * pca.explained_variance_[0]:
        raise Invalid("The last components have no variance to whiten. Ask for fewer `params.components`.")
    stretch = np.sqrt(pca.explained_variance_)[:, None] if params.whiten else 1

    def reference(x: Array) -> Batch:
        projection = pca.transform(x)
        return {PROJECTION: projection, RECONSTRUCTION: pca.inverse_transform(projection)}

    def build(graph: Graph, x: Value) -> Tensors:
        centred = graph.op.Sub(x, graph.constant(pca.mean_))
        projection = graph.op.MatMul(centred, graph.constant((pca.components_ / stretch).T))
        reconstruction = affine(graph, projection, pca.components_ * stretch, pca.mean_)
        return {PROJECTION: projection, RECONSTRUCTION: reconstruction}

    details = {
        "components": len(pca.components_),
        "explained_variance": pca.explained_variance_.tolist(),
        "explained_variance_ratio": pca.explained_variance_ratio_.tolist(),
    }
    if data.features.names:
        details["loadings"] = by_name(data.features.names, pca.components_)
    return Fit(reference=reference, builders=[build], portable=pca, details=details)


def _warn_of_a_dominant_column(data: TrainingSet, variances: Array) -> None:
    share = variances.max() / variances.sum()
    if len(data.features.names) > 1 and share > DOMINANT_SHARE:
        name = data.features.names[variances.argmax()]
        data.monitor.warn(
            "dominant_column",
            f"{quote(name)} holds {share:.0%} of the variance, perhaps only through its units. To weigh the "
            'columns equally, set `preprocess` to {"scale": "standard"}.',
            name,
        )
