"""Methods that find groups among the rows."""

from typing import Annotated, Literal

from pydantic import Field

from modelkiln.models.catalog.base import Algorithm, Count, FeatureSpec, Positive, Size
from modelkiln.models.common.errors import Invalid

Groups = Annotated[int, Field(ge=1, le=10_000)]
Restarts = Annotated[int, Field(ge=1, le=1000)]


def _check_count(count: int | None, field: str, size: Size) -> None:
    if count and count > size.rows:
        raise Invalid(f"`params.{field}` is {count}, and there are only {size.rows:,} training rows.")


class Kmeans(Algorithm):
    """k-means by Lloyd's algorithm. It predicts the nearest centre, and projects to all the distances."""

    name = "kmeans"
    tasks = ("clustering",)
    operations = ("predict", "project")
    trainer = "modelkiln.training.algorithms.cluster.kmeans:train"
    default_features = FeatureSpec(origin="ignored")
    weighs_rows = True

    clusters: Groups | None = None
    """Default: the count up to 20 that separates the rows best, by Caliński and Harabasz's variance ratio."""
    restarts: Restarts | None = None
    """The best of this many k-means++ starts is kept. Default: 10, or down to 1 for large data."""
    max_iterations: Count = 300
    """For each start."""

    def check(self, size: Size) -> None:
        super().check(size)
        _check_count(self.clusters, "clusters", size)

    def memory(self, size: Size) -> int:
        return super().memory(size) + 2 * 8 * size.rows * (self.clusters or 20)


class GaussianMixture(Algorithm):
    """A mixture of Gaussians by expectation-maximisation. Its score is the log-density, low for outliers."""

    name = "gaussian_mixture"
    tasks = ("clustering",)
    operations = ("predict", "sample")
    trainer = "modelkiln.training.algorithms.cluster.gaussian_mixture:train"
    default_features = FeatureSpec(origin="ignored")

    components: Groups | None = None
    """Default: the count up to 20 with the least Bayesian information criterion (BIC)."""
    covariance: Literal["full", "tied", "diag", "spherical"] | None = None
    """`tied` is one matrix for all components. Default: `full` up to 100 features, and `diag` past that."""
    var_smoothing: Positive | None = None
    """The share of the data's variance that is added to each component's. Default: 1e-6, or 0.01 where
    there are pixels, categories or columns of at most 20 values."""
    restarts: Restarts | None = None
    """The best of this many k-means starts is kept. Default: 3, or 1 for large data."""
    max_iterations: Count = 500
    """For each start."""

    def form(self, features: int) -> str:
        return self.covariance or ("full" if features <= 100 else "diag")

    def check(self, size: Size) -> None:
        super().check(size)
        _check_count(self.components, "components", size)

    def memory(self, size: Size) -> int:
        spread = size.features ** (2 if self.form(size.features) in ("full", "tied") else 1)
        return super().memory(size) + 8 * (self.components or 20) * (5 * size.rows + 8 * spread)
