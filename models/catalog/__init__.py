"""The algorithms. OpenAPI, `/algorithms`, the manual's table and the conformance suite derive from this."""

from modelkiln.models.catalog.base import SUPERVISED, Algorithm, Classifier
from modelkiln.models.catalog.clusters import GaussianMixture, Kmeans
from modelkiln.models.catalog.graphical import BayesianNetwork
from modelkiln.models.catalog.kernels import KernelPca, KernelRidge, Rvm, Svm
from modelkiln.models.catalog.linear import LeastSquares, Lms, Logistic, NaiveBayes, Perceptron
from modelkiln.models.catalog.networks import FineTune, Gan, Inpainting, LeNet, Mlp
from modelkiln.models.catalog.projections import Dictionary, Hankel, LowRank, Pca, Tsne
from modelkiln.models.catalog.series import Forecast
from modelkiln.models.catalog.trees import GradientBoosting, RandomForest


class Auto(Classifier):
    """Cross-validates trees, linear, kernel and neural models, and publishes the best or an `ensemble`."""

    name = "auto"
    tasks = SUPERVISED
    weighs_rows = True


class Ensemble(Auto):
    """A weighted mean of models, chosen out of fold. It is `auto`, except that one model alone never wins."""

    name = "ensemble"


_ENTRIES: list[type[Algorithm]] = [
    Auto,
    Ensemble,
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
    FineTune,
    Forecast,
    Pca,
    KernelPca,
    Tsne,
    Dictionary,
    LowRank,
    Hankel,
    Inpainting,
    Kmeans,
    GaussianMixture,
    BayesianNetwork,
    Gan,
]
CATALOG = {entry.name: entry for entry in _ENTRIES}
