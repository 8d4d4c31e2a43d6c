"""The simplest classifiers."""

from typing import Self

from modelkiln.models.catalog.base import Classifier, ClassWeight, Count, FeatureSpec, Grid, Positive, Size


class Perceptron(Classifier):
    """Rosenblatt's perceptron: error-driven updates, until no row is wrong or the epochs run out."""

    name = "perceptron"
    tasks = ("classification",)
    trainer = "modelkiln.training.algorithms.linear.perceptron:train"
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
    default_features = FeatureSpec(origin="ignored")

    var_smoothing: Positive | None = None
    """The share of the largest variance that is added to each. Default: 1e-9, or 0.05 for pixels."""
    alpha: Positive = 1
    """The count that every category starts with in every class."""

    def seconds(self, size: Size) -> float:
        return 2e-8 * size.rows * size.features

    def search_space(self, size: Size) -> Grid:
        return {"var_smoothing": [1, 0.1, 0.01, 0.001, 1e-9], "alpha": [1, 0.1]}

    @classmethod
    def contenders(cls, size: Size) -> list[Self]:
        return [cls()]
