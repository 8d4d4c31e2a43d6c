"""Methods that give each row a few new coordinates."""

from typing import Annotated

from pydantic import Field, field_validator

from modelkiln.models.catalog.base import Algorithm, Count, FeatureSpec, Positive, Size, either
from modelkiln.models.common.errors import Invalid, listing
from modelkiln.models.common.types import ColumnType

MIN_TRACE = 4

Fraction = Annotated[float, Field(gt=0, lt=1)]


class Pca(Algorithm):
    """Principal component analysis: the leading eigenvectors of the covariance."""

    name = "pca"
    tasks = ("projection",)
    operations = ("project", "reconstruct")
    trainer = "modelkiln.training.algorithms.decomposition.pca:train"
    weighs_rows = True
    default_features = FeatureSpec(scale="centre")

    components: Annotated[Count | Fraction | None, either("a count, or a fraction between 0 and 1")] = None
    """A count, or the fraction of the variance to keep. Default: 2."""
    whiten: bool = False
    """Whether to give each projection a variance of 1."""

    @field_validator("components", mode="before")
    @classmethod
    def _unambiguous(cls, components: object) -> object:
        if isinstance(components, float) and components == 1:
            raise ValueError("1.0 could be one component or all of the variance. Give the count, such as 1")
        return components

    def check(self, size: Size) -> None:
        super().check(size)
        size.check_components(self.components, "params.components")

    def memory(self, size: Size) -> int:
        return size.decomposition_bytes


class Tsne(Algorithm):
    """A t-SNE map of the training rows. New rows are placed among their neighbours, which is approximate."""

    name = "tsne"
    tasks = ("projection",)
    operations = ("project",)
    trainer = "modelkiln.training.algorithms.decomposition.tsne:train"
    default_features = FeatureSpec(origin="ignored")

    components: int = Field(2, ge=1, le=3)
    """The map's dimensions."""
    perplexity: Annotated[float, Field(ge=1, le=1000)] | None = None
    """About how many neighbours each row attends to. Default: 30, or a third of the rows if that is less."""
    steps: int = Field(1000, ge=1, le=100_000)
    """Steps of gradient descent, of which the first 250 exaggerate the clusters. Under 300 count as 300."""
    neighbors: int = Field(5, ge=1, le=1000)
    """A new row goes to the mean of this many mapped rows, weighted by 1 ÷ distance⁸."""
    max_rows: int = Field(10_000, ge=4, le=1_000_000)
    """Past this, a random sample is mapped, and the other rows are placed like new ones."""

    def check(self, size: Size) -> None:
        super().check(size)
        rows = min(size.rows, self.max_rows)
        if rows < 4:
            raise Invalid(f"`tsne` needs at least 4 different rows, and there are {rows}.")
        if self.perplexity and self.perplexity >= rows:
            raise Invalid(
                f"`params.perplexity` must be less than the {rows:,} different rows that are mapped."
            )

    def memory(self, size: Size) -> int:
        return super().memory(size) + int(300 * min(size.rows, self.max_rows) * (self.perplexity or 30))


class Dictionary(Algorithm):
    """Sparse codes over learned atoms, by the lasso. Reconstruction denoises."""

    name = "dictionary"
    tasks = ("projection",)
    operations = ("project", "reconstruct")
    trainer = "modelkiln.training.algorithms.decomposition.dictionary:train"
    default_features = FeatureSpec(origin="ignored")

    atoms: Annotated[int, Field(ge=1, le=2048)] | None = None
    """Default: as many as features, up to 64 and to half of the rows."""
    alpha: Positive = 1
    """The lasso penalty while atoms are learned, as a multiple of the features' deviation."""
    transform_alpha: Positive = 0.3
    """The same for the codes that are served. A larger one gives fewer atoms and a smoother row."""
    steps: Count = 100
    """Updates of the atoms, each from 256 rows."""


class LowRank(Algorithm):
    """A low-rank approximation of a matrix with gaps. Reconstruction fills each from the rest of its row."""

    name = "low_rank"
    tasks = ("projection",)
    operations = ("project", "reconstruct")
    trainer = "modelkiln.training.algorithms.decomposition.low_rank:train"
    default_features = FeatureSpec(origin="ignored", gaps="flagged")

    components: Annotated[int, Field(ge=1, le=200)] | None = None
    """The rank. Default: 2."""
    max_iterations: Count = 200
    """Rounds of expectation-maximisation."""

    def check(self, size: Size) -> None:
        super().check(size)
        size.check_components(self.components, "params.components")

    def memory(self, size: Size) -> int:
        return size.decomposition_bytes + 8 * size.features * (
            4 * size.rows + 4 * (self.components or 2) ** 2
        )


class Hankel(Algorithm):
    """Denoises and fills each row, an evenly sampled trace, by lowering the rank of its Hankel matrix."""

    name = "hankel"
    tasks = ("projection",)
    operations = ("project", "reconstruct")
    trainer = "modelkiln.training.algorithms.decomposition.hankel:train"
    default_features = FeatureSpec(scale="none", scalable=False, gaps="flagged", traces=True)

    components: Annotated[int, Field(ge=1, le=100)] | None = None
    """The rank: two for each wave, and one for a slope or a decay. Default: the one up to 32 that best fills
    samples which were hidden from it."""
    window: Annotated[int, Field(ge=2, le=1024)] | None = None
    """How many samples a column of the matrix holds. A longer one tells closer frequencies apart, and bridges
    longer gaps. Default: half of the trace, up to 64 or three times `components`."""
    rounds: int = Field(30, ge=2, le=1000)
    """How often the gaps are filled anew. Long gaps need more."""

    def window_for(self, length: int) -> int:
        return self.window or min((length + 1) // 2, max(64, 3 * (self.components or 0)))

    def check(self, size: Size) -> None:
        super().check(size)
        length, window = size.features, self.window_for(size.features)
        if length < MIN_TRACE:
            raise Invalid(
                f"`hankel` takes a trace in each row, with a column for each of at least {MIN_TRACE} "
                f"samples, and this table has {length}. If a trace runs down a column, transpose the table."
            )
        if window >= length:
            raise Invalid(f"`params.window` must be less than the {length:,} samples of a trace.")
        most = min(window - 1, length - window + 1)
        if self.components and self.components > most:
            raise Invalid(
                f"`params.components` is {self.components}, but a window of {window:,} over {length:,} "
                f"samples has at most {most:,}. Lower it, or set `params.window` to about half of the trace."
            )

    def check_columns(self, types: dict[str, ColumnType]) -> None:
        if others := [name for name, kind in types.items() if kind != "number"]:
            raise Invalid(
                f"`hankel` takes a trace of numbers in each row, unlike {listing(others)}. List a column "
                "that is no sample in `ignore`. If it is one, list its other values in `missing`."
            )

    def memory(self, size: Size) -> int:
        return 2 * super().memory(size) + 8 * 32 * self.window_for(size.features) * size.features
