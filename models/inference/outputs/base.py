"""What an answer is made from, and how one part of it is written as JSON, as columns or as an array."""

from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple

from modelkiln.models.artifact.manifest import PREDICTION, SCORES, Manifest
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch, Operation
from modelkiln.models.explanation.explainer import Explanation
from modelkiln.models.inference.cells import Columns, to_columns, writable
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.options import Route

Fields = dict[str, Any]


class Result(NamedTuple):
    """A request and what the graph gave for it: all that an answer is made from."""

    route: Route
    model: str
    version: int
    manifest: Manifest
    request: DecodedRequest
    outputs: list["Output"]
    tensors: Batch
    explanations: list[list[Explanation]] | None = None
    """With `explain`: for each row, one for each target."""

    def fields(self) -> Fields:
        """The answer as a JSON object. Arrays are left as they are, for orjson to write."""
        fields: Fields = {"model": self.model, "version": self.version}
        if self.request.kept:
            fields["kept"] = self.request.kept
        for output in self.outputs:
            fields |= output.fields(self)
        fields["warnings"] = [warning.model_dump() for warning in self.request.warnings]
        return fields

    def columns(self) -> Columns:
        """The answer as a table."""
        columns: Columns = list((self.request.kept or {}).items())
        for output in self.outputs:
            columns += output.columns(self)
        if len({len(values) for _, values in columns}) != 1:
            raise Invalid("The model's outputs differ in length, so they make no table. Ask for JSON.")
        return columns

    def array(self) -> Array:
        """The answer as one array: the optional output that was asked for, or else the route's first."""
        if self.request.kept:
            raise Invalid("An npy answer has no place for `keep`. Ask for text/csv or application/json.")
        optional = [output for output in self.outputs if output.option]
        if len(optional) > 1:
            options = " or ".join(f"`{output.option}`" for output in optional)
            raise Invalid(f"An npy answer holds one array. Ask for {options}, or for JSON.")
        return (optional or self.outputs)[0].array(self)

    def size(self) -> int:
        """How many values the graph gave."""
        return sum(values.size for values in self.tensors.values())

    def has_cells(self, as_table: bool) -> bool:
        """Whether writing it makes a Python object of every value."""
        return as_table or any(output.has_cells(self.manifest) for output in self.outputs)

    def scores(self) -> Array:
        """The raw values. A regression's are its predictions."""
        return self.tensors.get(SCORES, self.tensors[PREDICTION])


class Output:
    """One part of an answer. The defaults write one of the graph's outputs as it is."""

    route: ClassVar[Route]
    tensor: ClassVar[str]
    """It is made from the graph's outputs whose names start with this."""
    field: ClassVar[str]
    """Its key in JSON, under which it has a value for each row."""
    column: ClassVar[str]
    """The title of its columns in a table."""
    option: ClassVar[str | None] = None
    """The request's field that asks for it. Without one, it is in every answer of its route."""
    operation: ClassVar[Operation | None] = None
    """What the model must be able to do, besides the route."""
    only_if_present: ClassVar[bool] = False
    """Whether a graph may lack it, and the answer then does too."""

    def is_in(self, graph_outputs: Collection[str]) -> bool:
        return any(name.startswith(self.tensor) for name in graph_outputs)

    def check(self, manifest: Manifest, graph_outputs: Collection[str]) -> None:
        """Raise `Invalid` if the model cannot give it."""
        if not self.is_in(graph_outputs):
            raise Invalid(f"The graph has no output `{self.tensor}`.")

    def array(self, result: Result) -> Array:
        return result.tensors[self.tensor]

    def fields(self, result: Result) -> Fields:
        return {self.field: writable(self.array(result))}

    def columns(self, result: Result) -> Columns:
        return to_columns(self.column, self.array(result))

    def has_cells(self, manifest: Manifest) -> bool:
        """Whether writing it as JSON makes a Python object of every value."""
        return False
