"""Chooses the preprocessing from the kind of input, the algorithm's `FeatureSpec` and `preprocess`."""

from modelkiln.models.artifact.signature import Signature
from modelkiln.models.catalog.base import FeatureSpec
from modelkiln.models.jobs.recipe import Preprocess
from modelkiln.training.features.base import Features
from modelkiln.training.features.derived import Polynomial, PrincipalComponents
from modelkiln.training.features.images import ImageFeatures
from modelkiln.training.features.scaling import Method
from modelkiln.training.features.table import TableFeatures


def make_features(signature: Signature, spec: FeatureSpec, preprocess: Preprocess, seed: int) -> Features:
    """The preprocessing, not yet fitted."""
    method: Method = spec.scale if preprocess.scale == "auto" else preprocess.scale
    features: Features
    if signature.image:
        features = ImageFeatures(signature.image, "minmax" if preprocess.scale == "auto" else method, spec)
    elif method == "none" and spec.origin == "ignored" and not preprocess.polynomial:
        # The same model, without the digits that raw timestamps would cost.
        features = TableFeatures(signature, "centre_if_far", spec)
    else:
        features = TableFeatures(signature, method, spec)
    if preprocess.pca:
        features = PrincipalComponents(features, preprocess.pca, seed)
    if preprocess.polynomial and preprocess.polynomial > 1:
        features = Polynomial(features, preprocess.polynomial, method, keep_origin=spec.origin == "fixed")
    return features
