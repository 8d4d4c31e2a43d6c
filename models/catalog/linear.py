"""Models that are linear in their features, and naive Bayes."""

from dataclasses import replace
from typing import Literal

from modelkiln.models.catalog.base import (
    Algorithm,
    Classifier,
    ClassWeight,
    Count,
    FeatureSpec,
    Grid,
    NonNegative,
    Positive,
    Size,
)


class Lms(Algorithm):
    """Linear regression by the Widrow-Hoff rule."""

    name = "lms"
    tasks = ("regression",)
    trainer = "modelkiln.training.algorithms.linear.lms:train"
    weighs_rows = True

    mode: Literal["batch", "stochastic", "minibatch"] = "batch"
    """Whether a step sees every row, one row or `batch_size` rows."""
    learning_rate: Positive | None = None
    """Default: it starts at a stable value and halves whenever an epoch raises the loss."""
    epochs: Count | None = None
    """The most passes over the rows. Default: 10,000 in batch mode, and 500 otherwise."""
    batch_size: Count = 32
    """The rows of a minibatch."""
    tolerance: NonNegative = 1e-6
    """Stop when an epoch moves the scaled weights by less than this."""
    loss: Literal["squared", "huber"] = "squared"
    """`huber` limits the pull of outliers."""

    def search_space(self, size: Size) -> Grid:
        return {"loss": ["huber", "squared"]}


class LeastSquares(Algorithm):
    """Linear regression by the direct solution."""

    name = "least_squares"
    tasks = ("regression",)
    trainer = "modelkiln.training.algorithms.linear.least_squares:train"
    weighs_rows = True

    ridge: NonNegative = 0
    """The penalty on the squared weights of the scaled columns."""
    intercept: bool = True
    """Whether to fit a constant term."""

    @property
    def feature_spec(self) -> FeatureSpec:
        return replace(super().feature_spec, origin="matters" if self.intercept else "fixed")

    def memory(self, size: Size) -> int:
        return size.decomposition_bytes

    def seconds(self, size: Size) -> float:
        return 2e-8 * size.rows * size.features + 3e-10 * size.rows * size.features * min(size[:2])

    def search_space(self, size: Size) -> Grid:
        return {"ridge": [10_000, 1000, 100, 10, 1, 0.1, 0.01, 0]}


class Logistic(Classifier):
    """Logistic regression by maximum likelihood, for two classes or many."""

    name = "logistic"
    tasks = ("classification",)
    trainer = "modelkiln.training.algorithms.linear.logistic:train"
    weighs_rows = True
    default_features = FeatureSpec(origin="ignored")

    C: Positive = 1
    """The inverse of the penalty's strength."""
    penalty: Literal["l2", "l1", "none"] | None = "l2"
    """`l1` sets some weights to zero."""
    solver: Literal["lbfgs", "gradient"] = "lbfgs"
    """`gradient` is plain gradient ascent. `lbfgs` cannot handle `l1`, for which SAGA stands in."""
    class_weight: ClassWeight = None
    learning_rate: Positive | None = None
    """The step of `gradient`. Default: a stable one."""
    max_iterations: Count | None = None
    """Default: 1,000 for `lbfgs`, and 20,000 for `gradient`."""
    tolerance: Positive | None = None
    """Stop when the gradient is smaller. Default: 1e-6, or 1e-4 for `l1` and for large problems."""

    def memory(self, size: Size) -> int:
        remembered = 30 * 8 * size.features * size.classes  # L-BFGS keeps its last steps and gradients
        return super().memory(size) + remembered

    def seconds(self, size: Size) -> float:
        # All classes are one product of matrices, in which each further one costs less.
        return super().seconds(size._replace(classes=2)) * float(max(size.classes - 1, 1) ** 0.6)

    def search_space(self, size: Size) -> Grid:
        return {"C": [0.001, 0.01, 0.1, 1, 10, 100, 1000]} if self.penalty in ("l1", "l2") else {}


class Perceptron(Classifier):
    """Rosenblatt's perceptron: error-driven updates, until no row is wrong or the epochs run out."""

    name = "perceptron"
    tasks = ("classification",)
    trainer = "modelkiln.training.algorithms.linear.perceptron:train"
    weighs_rows = True
    calibrates = True

    epochs: Count | None = None
    """The most passes over the rows. Default: 1,000, or down to 10 for large data."""
    learning_rate: Positive = 1
    """It scales the weights, and changes no label, as they start at zero."""
    class_weight: ClassWeight = None

    def most_epochs(self, size: Size) -> int:
        return self.epochs or min(max(round(3 / self._epoch_seconds(size)), 10), 1000)

    @staticmethod
    def _epoch_seconds(size: Size) -> float:
        return size.rows * (1e-7 + 2e-9 * size.features) * (size.classes if size.classes > 2 else 1)

    def seconds(self, size: Size) -> float:
        return 0.2 + self.most_epochs(size) * self._epoch_seconds(size)

    def search_space(self, size: Size) -> Grid:
        return {"epochs": [1, 10, 100]}


class NaiveBayes(Classifier):
    """Naive Bayes: given the class, numbers are independent Gaussians and categories independent draws."""

    name = "naive_bayes"
    tasks = ("classification",)
    operations = ("predict", "sample")
    trainer = "modelkiln.training.algorithms.naive_bayes:train"
    weighs_rows = True
    default_features = FeatureSpec(origin="ignored")

    var_smoothing: Positive | None = None
    """The share of the largest variance that is added to each. Default: 1e-9, or 0.05 for pixels."""
    alpha: Positive = 1
    """The count that every category starts with in every class."""

    def seconds(self, size: Size) -> float:
        return 2e-8 * size.rows * size.features

    def search_space(self, size: Size) -> Grid:
        return {"var_smoothing": [1, 0.1, 0.01, 0.001, 1e-9], "alpha": [1, 0.1]}
