"""The answer of `/forecast`."""

from modelkiln.models.artifact.manifest import PREDICTION, Manifest
from modelkiln.models.forecasting.forecaster import (
    HIGH,
    LOW,
    PAST_SERIES,
    PAST_TIME,
    PAST_VALUE,
    SERIES,
    TIME,
)
from modelkiln.models.forecasting.rows import series_labels
from modelkiln.models.forecasting.steps import write_times
from modelkiln.models.inference.cells import Columns
from modelkiln.models.inference.outputs.base import Fields, Output, Result


class Forecasts(Output):
    """A row for each series and time. In JSON, the past values that were asked for stand beside them."""

    route, tensor = "forecast", PREDICTION

    def _table(self, result: Result, series: str, time: str, values: dict[str, str]) -> Columns:
        layout, tensors = result.manifest.series, result.tensors
        assert layout is not None
        columns: Columns = [("series", series_labels(layout, tensors[series]))]
        columns.append(("time", write_times(layout.step, tensors[time]).tolist()))
        return columns + [
            (title, tensors[name].tolist()) for title, name in values.items() if name in tensors
        ]

    def columns(self, result: Result) -> Columns:
        return self._table(result, SERIES, TIME, {"prediction": PREDICTION, "low": LOW, "high": HIGH})

    def fields(self, result: Result) -> Fields:
        tables = {"forecasts": self.columns(result)}
        if PAST_VALUE in result.tensors:
            tables["past"] = self._table(result, PAST_SERIES, PAST_TIME, {"value": PAST_VALUE})
        return {name: self._objects(columns) for name, columns in tables.items()}

    def _objects(self, columns: Columns) -> list[Fields]:
        """An object for each row. Filling them a column at a time is quicker than zipping each."""
        objects: list[Fields] = [{} for _ in columns[0][1]]
        for title, cells in columns:
            for row, cell in zip(objects, cells, strict=True):
                row[title] = cell
        return objects

    def has_cells(self, manifest: Manifest) -> bool:
        return True
