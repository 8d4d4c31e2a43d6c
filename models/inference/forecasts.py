"""Decodes a request for forecasts. Its rows become windows in `ForecastScorer`, which has the stored ends."""

from typing import Any

import numpy as np

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.errors import Invalid, KilnError, Notice, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Batch
from modelkiln.models.data.inputs.json import RowDecoder, reader_for
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.raw.source import Source
from modelkiln.models.data.values.cells import BadCell
from modelkiln.models.forecasting.forecaster import Query
from modelkiln.models.forecasting.rows import SeriesRows, by_name, series_rows
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.options import ForecastOptions

GivenRows = list[dict[str, Any]] | Source | None
"""As JSON, as a file, or not at all."""


class ForecastReader:
    """Decodes the requests for one forecasting version."""

    def __init__(self, manifest: Manifest, limits: Limits, reading: ReadOptions) -> None:
        assert manifest.series is not None
        assert manifest.target is not None
        self._signature, self._layout, self._target = manifest.signature, manifest.series, manifest.target
        self._limits, self._reading, self._warnings = limits, reading, list[Notice]()

    def request(self, options: ForecastOptions, history: GivenRows, future: GivenRows) -> DecodedRequest:
        layout, horizon = self._layout, options.horizon or self._layout.horizon
        if horizon > layout.horizon:
            raise Invalid(
                f"`horizon` is {horizon:,}, and this version forecasts each series at most "
                f"{layout.horizon:,} steps ahead. Ask for fewer, or train with a larger `params.horizon`.",
                code="horizon_too_long",
            )
        known = [column.name for column in layout.known]
        if future and not known:
            message = "`future` was not used, as the model was trained without `params.known`."
            self._warnings.append(Notice(code="future_ignored", message=message))
        query = Query(
            horizon=horizon,
            coverage=options.coverage,
            series=self._series_names(options),
            history=self._rows("history", history, [self._target], known),
            future=self._rows("future", future if known else None, known, []),
            past=options.past or 0,
        )
        # It is one row of a batch, however many series it answers. `Scorer.values` says how large it is.
        return DecodedRequest({"horizon": np.array([horizon])}, forecast=query, warnings=self._warnings)

    def _series_names(self, options: ForecastOptions) -> list[str] | None:
        if options.series is None:
            return None
        if not self._layout.columns.series:
            raise Invalid("`series`: this model has one series, without a name. Leave the field out.")
        (column,) = self._columns([self._layout.columns.series]).inputs
        try:
            return list(map(str, map(reader_for(column, self._signature.reading).read, options.series)))
        except BadCell as error:
            raise Invalid(f"`series`: {error}") from None

    def _columns(self, names: list[str]) -> Signature:
        inputs = [column for column in self._signature.inputs if column.name in names]
        return Signature(inputs=inputs, reading=self._signature.reading)

    def _rows(
        self, field: str, given: GivenRows, needed: list[str], optional: list[str]
    ) -> SeriesRows | None:
        if not given:
            return None
        layout = self._layout
        try:
            table = self._table(given, [*layout.columns.names, *needed], optional)
            rows = series_rows(table, layout.columns, self._target, layout.known, self._warnings)
        except KilnError as error:
            raise type(error)(f"`{field}`: {error.detail}", code=error.code, faults=error.faults) from error
        if not rows:
            raise Invalid(
                f"`{field}`: no row has a {quote(layout.columns.time)}. Give each one.", code="no_rows"
            )
        return rows

    def _table(self, given: list[dict[str, Any]] | Source, needed: list[str], optional: list[str]) -> Batch:
        """The needed columns by name, and those of the optional ones that are there."""
        if isinstance(given, list):
            keys = set(map(folded, set[str]().union(*given)))
            signature = self._columns(needed + [name for name in optional if folded(name) in keys])
            return by_name(signature, RowDecoder(signature, self._limits).rows(given))
        from modelkiln.models.data.read import read_labelled  # polars: in a helper process alone

        signature, others = self._columns(needed), self._columns(optional).inputs
        data = read_labelled(given, signature, others, options=self._reading, limits=self._limits)
        self._warnings += data.warnings
        return {column.name: column.values for column in data.columns}
