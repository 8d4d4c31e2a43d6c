"""Models of how a table's columns depend on one another."""

from typing import Annotated

from pydantic import Field

from modelkiln.models.catalog.base import Classifier, FeatureSpec, Grid, Size


class BayesianNetwork(Classifier):
    """A learned graph over the columns. It draws rows that keep their relations, and predicts a `target`."""

    name = "bayesian_network"
    tasks = ("generation", "classification")
    operations = ("predict", "sample")
    trainer = "modelkiln.training.algorithms.graphical.bayesian_network:train"
    calibrates = True
    default_features = FeatureSpec(scale="none", scalable=False, gaps="flagged")

    max_parents: int = Field(3, ge=1, le=8)
    """On how many others a column may depend, besides the `target`. With 1, the graph is a tree."""
    bins: Annotated[int, Field(ge=2, le=100)] | None = None
    """Into about how many states a column of numbers is cut. Default: the cube root of the rows, up to 32."""

    def bins_for(self, rows: int) -> int:
        return self.bins or min(max(round(float(rows ** (1 / 3))), 2), 32)

    def memory(self, size: Size) -> int:
        return 2 * super().memory(size)  # a gap's flag and a state for each number

    def search_space(self, size: Size) -> Grid:
        bins = self.bins_for(size.rows)
        return {"bins": sorted({max(bins // 2, 2), bins, min(2 * bins, 100)}), "max_parents": [1, 3]}
