"""What every entry of the catalog has."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Operation, Strict, Task

SUPERVISED: tuple[Task, ...] = ("classification", "regression")


def either(wanted: str) -> WrapValidator:
    """For a union: one sentence in place of pydantic's error for each of its members."""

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
    """How large a training problem is once its columns are encoded."""

    rows: int
    features: int
    classes: int
    variance: float = 1
    """Of all the features' values together. It is known only to a search, which scales its space by it."""

    @property
    def decomposition_bytes(self) -> int:
        """The rows twice over, and the factors and workspace of their singular value decomposition."""
        return 8 * (5 * self.rows * self.features + 6 * min(self.rows, self.features) ** 2)

    def check_components(self, count: float | None, field: str) -> None:
        if count and count > (most := min(self.rows, self.features)):
            raise Invalid(
                f"`{field}` is {count}, but {self.rows:,} training rows of {self.features:,} features have "
                f"at most {most:,} components."
            )


class Algorithm(Strict):
    """An entry of the catalog: its class describes the algorithm, and an instance holds its parameters."""

    name: ClassVar[str]
    tasks: ClassVar[tuple[Task, ...]]
    operations: ClassVar[tuple[Operation, ...]] = ("predict",)
    trainer: ClassVar[str]
    """`module:function`, imported by the worker alone."""
    takes_tables: ClassVar[bool] = True
    convolves: ClassVar[bool] = False
    """Whether images arrive as (n, h, w, c) in float32 and not as flat rows in float64."""
    standardises: ClassVar[bool] = True
    """Whether `preprocess.scale: auto` standardises a table's columns."""
    is_network: ClassVar[bool] = False
    """Whether PyTorch trains it: on `device`, with all the threads, and able to stop at any time."""
    calibrates: ClassVar[bool] = False
    """Whether its probabilities take further fits, which a trial skips: see `TrainingSet.labels_only`."""
    sees_gaps: ClassVar[bool] = False
    """Whether the trainer is told which cells of a table were missing: see `Features.gaps`."""

    @classmethod
    def supervised(cls) -> bool:
        return cls.tasks[0] in SUPERVISED

    @property
    def keeps_origin(self) -> bool:
        """Whether scaling must leave zero at zero."""
        return False

    @property
    def ignores_origin(self) -> bool:
        """Whether adding a constant to a column would leave the model's answers as they are."""
        return False

    @property
    def takes_unlabelled(self) -> bool:
        return False

    def check(self, size: Size) -> None:
        """Raise `Invalid` if these parameters cannot work on a problem of this size."""
        if getattr(self, "class_weight", None) and not size.classes:
            raise Invalid("`params.class_weight` weighs classes, and this is a regression. Leave it out.")

    def memory(self, size: Size) -> int:
        """Roughly the bytes that a fit needs."""
        return 4 * 8 * size.rows * size.features + 4 * 8 * size.rows * size.classes

    def seconds(self, size: Size) -> float:
        """Roughly how long a fit takes on one core. `auto` tries the cheapest first, and plans by it."""
        return 1e-7 * size.rows * size.features * max(size.classes - 1, 1)

    def search_space(self, size: Size) -> Grid:
        """What `tune: {}` and `auto` try. Each list runs from the stiffest model to the most flexible."""
        return {}

    @classmethod
    def contenders(cls, size: Size) -> list[Self]:
        """The settings that `auto` tries on flat rows of this size, if it has this algorithm's task."""
        return []


class Classifier(Algorithm):
    """An algorithm that can classify. Its trainer needs to know nothing of self-training."""

    self_training: bool = False
    """Also learn from the rows whose target is blank, by adopting the model's own confident answers."""

    @property
    def takes_unlabelled(self) -> bool:
        return self.self_training

    def check(self, size: Size) -> None:
        super().check(size)
        if self.self_training and not size.classes:
            raise Invalid("`params.self_training` is for classes, and this is a regression. Leave it out.")
