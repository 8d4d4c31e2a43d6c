"""The base classes and parameter types of the catalog's entries."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import ColumnType, Operation, Strict, TaskName

SUPERVISED: tuple[TaskName, ...] = ("classification", "regression")


def either(wanted: str) -> WrapValidator:
    """A validator that reports a wrong value for a union in one sentence, not one for each member."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            if not isinstance(value, bool):
                return handler(value)
        except ValidationError:
            pass
        raise ValueError(f"give {wanted}")

    return WrapValidator(validate)


Grid = dict[str, list[Any]]
"""The values to try for each parameter, in every combination."""
Positive = Annotated[float, Field(gt=0, le=1e12)]
NonNegative = Annotated[float, Field(ge=0, le=1e12)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
ClassWeight = Annotated[
    Literal["balanced"] | dict[str, Positive] | None,
    either("`balanced`, or an object from class to a weight above 0"),
    Field(description="`balanced`, or an object from class to weight; classes left out weigh 1."),
]


class Size(NamedTuple):
    """How large a training set is once its columns are encoded."""

    rows: int
    features: int
    classes: int
    variance: float = 1
    """Of all the features' values together. Only a search knows it, and scales its grid by it."""
    targets: int = 1
    weighted: bool = False
    """Whether the rows have weights."""

    @property
    def decomposition_bytes(self) -> int:
        """The memory of a singular value decomposition: the rows twice, the factors and the workspace."""
        return 8 * (5 * self.rows * self.features + 6 * min(self.rows, self.features) ** 2)

    def check_components(self, count: float | None, field: str) -> None:
        most = min(self.rows, self.features)
        if count and count > most:
            raise Invalid(
                f"`{field}` is {count}, but {self.rows:,} training rows of {self.features:,} features have "
                f"at most {most:,} components."
            )


@dataclass(frozen=True)
class FeatureSpec:
    """What an algorithm is fed. Equal specs, under the same `preprocess`, give the same features."""

    takes_tables: bool = True
    """Whether it takes a table as well as images."""
    convolves: bool = False
    """Whether images arrive as (n, h, w, c) in float32, and not as flat rows in float64."""
    scale: Literal["standard", "centre", "none"] = "standard"
    """What `preprocess.scale: auto` does to a table's numbers."""
    origin: Literal["matters", "ignored", "fixed"] = "matters"
    """`ignored`: adding a constant to a column changes no answer. `fixed`: scaling must leave 0 at 0."""
    gaps: Literal["filled", "flagged", "holes"] = "filled"
    """A missing number is the column's mean. With `flagged`, the trainer is told too: see `Features.gaps`.
    With `holes`, the model takes images with missing pixels, which stay NaN."""
    trees: bool = False
    """Whether gaps stay NaN, a category is a code (see `Features.codes`), and a date's cycles are counted."""
    derived: bool = False
    """Whether frequent gaps and the cycles of dates get features of their own."""
    sampled: bool = False
    """Whether the model draws rows, for which it must know which numbers were whole or missing."""
    unlabelled_rows: bool = False
    """Whether the rows with a blank target follow the others."""
    scalable: bool = True
    """Whether the request may set `preprocess.scale`. If not, a convolution gets unscaled pixels."""
    traces: bool = False
    """Whether a row is one evenly sampled signal: a table's numbers, even constant ones, and never images."""


class Algorithm(Strict):
    """An entry of the catalog: its class describes the algorithm, and an instance holds its parameters."""

    name: ClassVar[str]
    tasks: ClassVar[tuple[TaskName, ...]]
    operations: ClassVar[tuple[Operation, ...]] = ("predict",)
    trainer: ClassVar[str]
    """`module:function`, imported by the worker alone."""
    default_features: ClassVar[FeatureSpec] = FeatureSpec()
    """The part of `feature_spec` that does not depend on the parameters."""
    is_network: ClassVar[bool] = False
    """Whether PyTorch trains it: on `device`, with all the threads, and able to stop at any time."""
    calibrates: ClassVar[bool] = False
    """Whether its probabilities take further fits, which a trial skips: see `TrainingSet.labels_only`."""
    weighs_rows: ClassVar[bool] = False
    """Whether its trainer counts each row by `TrainingSet.weights`. If not, it refuses `weight`."""
    joint_targets: ClassVar[bool] = False
    """Whether its trainer takes several targets at once. If not, it is called once for each."""

    @classmethod
    def supervised(cls) -> bool:
        return cls.tasks[0] in SUPERVISED

    @property
    def feature_spec(self) -> FeatureSpec:
        """What the algorithm is fed with these parameters."""
        # Unsupervised models give their features back as columns, which derived ones would only blur.
        return replace(self.default_features, derived=self.supervised(), sampled="sample" in self.operations)

    @property
    def predicts_mean(self) -> bool:
        """Whether a regression with these parameters estimates the mean, and not a quantile."""
        return True

    def check(self, size: Size) -> None:
        """Raise `Invalid` if these parameters cannot work on data of this size."""
        if size.weighted and not self.weighs_rows:
            raise Invalid(
                f"`{self.name}` cannot weigh rows. Leave `weight` out, or choose another `algorithm`.",
                code="unsupported_weight",
            )
        if getattr(self, "class_weight", None) and not size.classes:
            raise Invalid("`params.class_weight` weighs classes, and this is a regression. Leave it out.")

    def check_columns(self, types: dict[str, ColumnType]) -> None:
        """Raise `Invalid` if these parameters name columns that do not suit. Pixels and mixtures are none."""

    def memory(self, size: Size) -> int:
        """Roughly the bytes that a fit needs."""
        return 4 * 8 * size.rows * size.features + 4 * 8 * size.rows * size.classes

    def seconds(self, size: Size) -> float:
        """Roughly how long a fit takes on one core. `auto` and `tune` plan by it."""
        return 1e-7 * size.rows * size.features * max(size.classes - 1, 1)

    def search_space(self, size: Size) -> Grid:
        """What `tune: {}` and `auto` try. Each list runs from the stiffest model to the most flexible."""
        return {}


class Classifier(Algorithm):
    """An algorithm that can classify. Its trainer needs to know nothing of self-training."""

    self_training: bool = False
    """Also learn from the rows whose target is blank, by adopting the model's own confident answers."""

    @property
    def feature_spec(self) -> FeatureSpec:
        return replace(super().feature_spec, unlabelled_rows=self.self_training)

    def check(self, size: Size) -> None:
        super().check(size)
        if self.self_training and not size.classes:
            raise Invalid("`params.self_training` is for classes, and this is a regression. Leave it out.")
        if self.self_training and size.weighted:
            message = "`params.self_training` cannot weigh rows. Leave it out, or `weight`."
            raise Invalid(message, code="unsupported_weight")
