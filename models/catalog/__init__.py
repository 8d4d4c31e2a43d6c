"""The algorithms. OpenAPI, `/algorithms`, the manual's table and the conformance suite derive from this."""

from modelkiln.models.catalog.base import SUPERVISED, Algorithm, Classifier
from modelkiln.models.catalog.clusters import GaussianMixture, Kmeans
from modelkiln.models.catalog.kernels import KernelPca, KernelRidge, Rvm, Svm
from modelkiln.models.catalog.linear import LeastSquares, Lms, Logistic, NaiveBayes, Perceptron
from modelkiln.models.catalog.networks import Gan, LeNet, Mlp
from modelkiln.models.catalog.projections import Dictionary, LowRank, Pca, Tsne
from modelkiln.models.catalog.trees import GradientBoosting, RandomForest


class Auto(Classifier):
    """Compares the algorithms that suit the data by cross-validation, and publishes the best."""

    name = "auto"
    tasks = SUPERVISED
    weighs_rows = True


_ENTRIES: list[type[Algorithm]] = [
    Auto,
    Lms,
    LeastSquares,
    Logistic,
    Perceptron,
    NaiveBayes,
    Svm,
    KernelRidge,
    Rvm,
    GradientBoosting,
    RandomForest,
    Mlp,
    LeNet,
    Pca,
    KernelPca,
    Tsne,
    Dictionary,
    LowRank,
    Kmeans,
    GaussianMixture,
    Gan,
]
CATALOG = {entry.name: entry for entry in _ENTRIES}
