"""Converts with skl2onnx, and keeps the result only if it answers as the original does."""

import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import onnx
import onnxruntime
import pandas as pd
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType
from sklearn.exceptions import InconsistentVersionWarning

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES
from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.runtime import CPU, open_session
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.common.errors import Invalid, KilnError, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch, count_rows
from modelkiln.models.data.read import read_inputs
from modelkiln.models.imported.describing import describe
from modelkiln.models.imported.rows import ImportedRows
from modelkiln.models.imported.runtime import ImportedRuntime
from modelkiln.training.conversion.columns import Column, as_given, columns_of, made_up_rows, with_gaps
from modelkiln.training.conversion.graph import to_onnx
from modelkiln.training.conversion.wrappers import add_wrapper, unwrapped

MADE_UP_ROWS = 1000
TOLERANCE = 1e-3
"""Of a probability, or as a share of an output's spread. Most of ONNX's classical operators are float32."""
ALLOWED_FLIPS = 0.001  # in float32, a row may fall on the other side of a split or a tie


def convert_and_report(pickle: str, onnx: str, report: str, rows: str | None = None) -> None:
    """Run `modelkiln import --trust`. The outcome goes to a file, since the pickle's own code may print."""
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    try:
        outcome = convert(Path(pickle), Path(onnx), Path(rows) if rows else None)
    except KilnError as error:
        outcome = {"error": error.detail}
    Path(report).write_text(json.dumps(outcome), encoding="ascii")


def convert(pickle: Path, to: Path, rows: Path | None) -> dict[str, Any]:
    """Write the ONNX file, and return how it was checked."""
    estimator, notes = _load(pickle)
    core, wrappers = unwrapped(estimator)
    columns = columns_of(core)
    frame = made_up_rows(columns, MADE_UP_ROWS)
    if rows:
        frame = _with_real_rows(frame, columns, rows)
    try:
        cases = [(frame, _original_answers(estimator, as_given(core, frame, columns)))]
    except Exception as error:  # the pickle's own code
        raise Invalid(
            f"The original model fails on {'these' if rows else 'made-up'} rows ({_one_line(error)}), so no "
            "conversion can be checked. Give a file of rows that it takes, with --rows."
        ) from None
    for gapped in [] if rows else with_gaps(frame, columns):
        with contextlib.suppress(ValueError, TypeError):  # it takes no missing value in that column
            cases.append((gapped, _original_answers(estimator, as_given(core, gapped, columns))))
    frame = pd.concat([frame for frame, _ in cases])[[column.name for column in columns if column.used]]
    expected = {name: np.concatenate([answer[name] for _, answer in cases]) for name in cases[0][1]}
    failures = []
    for number_type in DoubleTensorType, FloatTensorType:
        try:
            model = to_onnx(core, columns, number_type)
            for wrapper in wrappers:
                add_wrapper(model, wrapper)
            found = _served_answers(model, frame)
        except Exception as error:  # skl2onnx's errors share no narrower base
            failures.append(f"The model cannot be converted: {_one_line(error)}.")
            continue
        differs = _differing_rows(found, expected)
        if differs.mean() <= ALLOWED_FLIPS:
            onnx.save(model, to)
            return {"rows": len(frame), "agreeing": int((~differs).sum()), "warnings": notes}
        first = int(differs.argmax())
        failures.append(
            f"The converted model answers otherwise than the original on {differs.sum():,} of {len(frame):,} "
            f"rows, such as {quote(frame.iloc[first].to_dict())}.",
        )
    raise Invalid(f"{failures[-1]} Nothing was imported. `modelkiln train` can fit a model to the same data.")


def _one_line(error: Exception) -> str:
    text = error.detail if isinstance(error, KilnError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:300].rstrip(".")


def _load(pickle: Path) -> tuple[Any, list[str]]:
    """The estimator, and warnings of other versions of scikit-learn."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            estimator = joblib.load(pickle)
        except Exception as error:  # the pickle's own code
            raise Invalid(
                f"The file cannot be loaded as a pickle ({_one_line(error)}). The libraries that made it "
                "have to be installed beside modelkiln."
            ) from None
    notes = {
        f"The model was saved by scikit-learn {found.original_sklearn_version}, and checked against what "
        f"{found.current_sklearn_version} makes of it."
        for found in (each.message for each in caught)
        if isinstance(found, InconsistentVersionWarning)
    }
    return estimator, sorted(notes)


def _with_real_rows(made_up: pd.DataFrame, columns: list[Column], file: Path) -> pd.DataFrame:
    """The file's rows, read as the server would read them. Unused columns keep made-up values."""
    inputs = [Input(name=c.name, type="text" if c.is_string else "number") for c in columns if c.used]
    signature = Signature(inputs=inputs, unnamed=True)
    batch, _ = read_inputs([file], signature, Limits(), options=ReadOptions(), keep=[], any_names=True)
    frame = made_up.iloc[[0] * count_rows(batch)].reset_index(drop=True)
    for name, values in signature.table.to_columns(batch, lambda _, cells: cells.tolist()).items():
        frame[name] = values
    for each in columns:
        if each.is_string and each.categories:  # a file's cells are trimmed
            spellings = {"": np.nan} | {category.strip(): category for category in each.categories}
            frame[each.name] = frame[each.name].replace(spellings)
    return frame


def _original_answers(estimator: Any, rows: Any) -> Batch:
    try:
        return _answers(estimator, rows)
    except TypeError:  # an encoder that was fitted on objects, as beside a boolean column, takes no floats
        return _answers(estimator, rows.astype(object))


def _answers(estimator: Any, rows: Any) -> Batch:
    main = estimator.predict(rows) if hasattr(estimator, "predict") else estimator.transform(rows)
    answers = {PREDICTION: np.asarray(main.toarray() if hasattr(main, "toarray") else main)}
    if hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_") and main.ndim == 1:
        probabilities = np.asarray(estimator.predict_proba(rows))
        answers[PROBABILITIES] = probabilities / probabilities.sum(axis=1, keepdims=True)  # one-vs-rest
    return answers


def _served_answers(model: onnx.ModelProto, frame: pd.DataFrame) -> Batch:
    data = model.SerializeToString()
    manifest = describe(model, open_session(data, CPU, 1), Limits())
    assert manifest.imported is not None
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    batch = ImportedRows(manifest.imported, manifest.signature).rows(rows)
    return ImportedRuntime(data, manifest.imported, row_bytes=manifest.row_bytes).run(batch)


def _differing_rows(found: Batch, expected: Batch) -> Array:
    differs = _differs(found[PREDICTION], expected[PREDICTION])
    if PROBABILITIES not in expected:
        return differs
    second, best = np.sort(expected[PROBABILITIES])[:, -2:].T
    tied = best - second <= TOLERANCE
    return np.asarray((differs & ~tied) | _differs(found.get(PROBABILITIES), expected[PROBABILITIES]))


def _differs(found: Array | None, expected: Array) -> Array:
    if found is None or found.size != expected.size:
        return np.ones(len(expected), bool)
    found, expected = found.reshape(len(expected), -1), expected.reshape(len(expected), -1)
    if expected.dtype.kind != "f":
        return np.asarray((found != expected).any(axis=1))
    tolerance = TOLERANCE * (np.nanmax(expected) - np.nanmin(expected))
    return np.asarray(~np.isclose(found, expected, rtol=1e-6, atol=tolerance, equal_nan=True).all(axis=1))
