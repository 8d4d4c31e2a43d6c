"""The parts of an answer of `/predict`."""

from collections.abc import Collection

import numpy as np

from modelkiln.models.artifact import conformal
from modelkiln.models.artifact.imported_interface import FURTHER
from modelkiln.models.artifact.manifest import ERROR_SCALE, PREDICTION, PROBABILITIES, SCORES, Manifest
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.explanation.explainer import check_explainable
from modelkiln.models.explanation.players import most_players
from modelkiln.models.inference.cells import Columns, to_columns, writable
from modelkiln.models.inference.outputs.base import Fields, Output, Result


class Prediction(Output):
    route, tensor, field, column = "predict", PREDICTION, "predictions", "prediction"

    def fields(self, result: Result) -> Fields:
        targets = result.manifest.targets
        return {"targets": targets, **super().fields(result)} if targets else super().fields(result)

    def columns(self, result: Result) -> Columns:
        return to_columns(self.column, self.array(result), result.manifest.targets)


class Probabilities(Output):
    route, tensor, field, only_if_present = "predict", PROBABILITIES, "probabilities", True

    def fields(self, result: Result) -> Fields:
        return {"classes": result.manifest.classes, self.field: result.tensors[PROBABILITIES]}

    def columns(self, result: Result) -> Columns:
        return to_columns("probability", self.array(result), result.manifest.classes)


class RawScores(Output):
    """The values from which the prediction is made, such as a classifier's discriminants."""

    route, tensor, field, option = "predict", SCORES, "scores", "scores"

    def check(self, manifest: Manifest, graph_outputs: Collection[str]) -> None:
        if SCORES not in graph_outputs and manifest.task not in ("regression", None):
            raise Invalid(f"`scores`: this {manifest.algorithm} model has none. Leave the field out.")

    def array(self, result: Result) -> Array:
        return result.scores()

    def columns(self, result: Result) -> Columns:
        return to_columns("score", result.scores(), result.manifest.classes or result.manifest.targets)


class Coverage(Output):
    """Conformal prediction: a regression's intervals, or a classifier's sets."""

    route, tensor, option = "predict", PREDICTION, "coverage"

    def is_in(self, graph_outputs: Collection[str]) -> bool:
        return super().is_in(graph_outputs) or ERROR_SCALE in graph_outputs

    def array(self, result: Result) -> Array:
        """[low, high] for each row and target, or whether each class is in its set."""
        limit, manifest = result.request.allowed_miss, result.manifest
        assert limit is not None
        if manifest.task == "regression":
            assert manifest.calibration is not None
            half_widths = limit * result.tensors.get(ERROR_SCALE, 1)
            return manifest.calibration.intervals(result.tensors[PREDICTION], half_widths)
        return conformal.members(
            result.tensors[PROBABILITIES], limit, result.request.costs or manifest.class_costs
        )

    def fields(self, result: Result) -> Fields:
        if result.manifest.task == "regression":
            return {"intervals": self.array(result)}
        ranked = np.argsort(-result.tensors[PROBABILITIES], axis=1, kind="stable")
        labels, sizes = np.array(result.manifest.classes, object), self.array(result).sum(axis=1)
        return {"sets": [labels[order[:size]].tolist() for order, size in zip(ranked, sizes, strict=True)]}

    def columns(self, result: Result) -> Columns:
        if result.manifest.task == "regression":
            ends, targets = ["low", "high"], result.manifest.targets
            titles = [f"{end}_{target}" for target in targets for end in ends] if targets else ends
            return to_columns("interval", self.array(result), titles)
        return to_columns("in_set", self.array(result), result.manifest.classes)

    def has_cells(self, manifest: Manifest) -> bool:
        return manifest.task == "classification"


class Explanations(Output):
    """The reasons for each prediction."""

    route, tensor, option = "predict", PREDICTION, "explain"

    def check(self, manifest: Manifest, graph_outputs: Collection[str]) -> None:
        check_explainable(manifest)

    def array(self, result: Result) -> Array:
        raise Invalid("An npy answer has no place for `explain`. Ask for text/csv or application/json.")

    def fields(self, result: Result) -> Fields:
        assert result.explanations is not None
        rows = [[explanation.fields() for explanation in row] for row in result.explanations]
        return {"explanations": [row if len(row) > 1 else row[0] for row in rows]}

    def columns(self, result: Result) -> Columns:
        """The same titles for any rows, so a text of few words leaves some cells blank."""
        assert result.explanations is not None
        count = min(result.request.reasons, most_players(result.manifest.signature))
        by_target, columns = list(zip(*result.explanations, strict=True)), Columns()
        for position, rows in enumerate(by_target, 1):
            suffix = f"_{rows[0].of or position}" if len(by_target) > 1 else ""
            for i in range(count):
                reasons = [row.reasons[i] if i < len(row.reasons) else None for row in rows]
                columns.append((f"reason_{i + 1}{suffix}", [each and each.title for each in reasons]))
                columns.append((f"effect_{i + 1}{suffix}", [each and each.effect for each in reasons]))
            columns.append((f"other{suffix}", [row.other for row in rows]))
            columns.append((f"base{suffix}", [row.base for row in rows]))
            if result.manifest.classes:
                columns.append(("explained", [row.of for row in rows]))
        return columns

    def has_cells(self, manifest: Manifest) -> bool:
        return True


class FurtherOutputs(Output):
    """What an imported graph gives besides its prediction, under the graph's own names."""

    route, tensor, only_if_present = "predict", FURTHER, True

    def _by_name(self, result: Result) -> Batch:
        roles = [role for role in result.tensors if role.startswith(FURTHER)]
        return {role.removeprefix(FURTHER): result.tensors[role] for role in roles}

    def fields(self, result: Result) -> Fields:
        return {"outputs": {name: writable(values) for name, values in self._by_name(result).items()}}

    def columns(self, result: Result) -> Columns:
        return [each for name, values in self._by_name(result).items() for each in to_columns(name, values)]
