"""What a fitted estimator tells of its columns, and rows made up from that."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.training.conversion.boosting import as_booster

# Fitted attributes that are points in the space of the inputs.
POINTS = ("support_vectors_", "cluster_centers_", "theta_", "means_", "data_min_", "data_max_", "statistics_")
MADE_UP_CODES = 50


@dataclass
class Column:
    """An input of the estimator, and the values that it is known to take."""

    name: str
    used: bool = False
    categories: list[Any] = field(default_factory=list)
    has_category_dtype: bool = False
    """Whether the estimator takes it only as a pandas category."""
    words: list[str] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    """Values at which the model's answer changes, or that were typical in training."""

    @property
    def is_string(self) -> bool:
        return bool(self.words) or any(isinstance(value, str) for value in self.categories)

    def made_up(self, rows: int, random: np.random.Generator) -> Array:
        if self.words:
            texts = (" ".join(random.choice(self.words, random.integers(1, 9))) for _ in range(rows))
            return np.array([text.capitalize() + "." for text in texts], object)
        if self.categories:
            return random.choice(np.array(self.categories, object if self.is_string else float), rows)
        if not self.numbers:
            return np.asarray(random.normal(size=rows) * 10 ** random.uniform(-1, 1, rows))
        spread = float(np.std(self.numbers)) or abs(self.numbers[0]) or 1
        return np.asarray(random.choice(self.numbers, rows) + random.normal(0, spread / 2, rows))


def columns_of(estimator: Any) -> list[Column]:
    """The estimator's input columns, filled in from its fitted attributes."""
    first = estimator
    while isinstance(first, Pipeline):
        first = first[0]
    if hasattr(first, "vocabulary_"):
        columns = [Column("text")]
    elif hasattr(estimator, "n_features_in_"):
        numbered = [f"x{place}" for place in range(estimator.n_features_in_)]
        columns = [Column(str(name)) for name in getattr(estimator, "feature_names_in_", numbered)]
    elif hasattr(estimator, "save_model") and type(estimator).__name__ == "Booster":
        raise Invalid(
            "The file holds a Booster. Save it with its `save_model`, and import that file as it is."
        )
    else:
        raise Invalid(
            f"The file holds a {type(estimator).__name__}, not a fitted scikit-learn model that knows its "
            "inputs. Pickle the estimator or the pipeline itself, after `fit`."
        )
    _visit(estimator, columns)
    return columns


def passes_through(step: Any) -> bool:
    """Whether a step gives its columns as they are."""
    return step is None or step == "passthrough" or (isinstance(step, FunctionTransformer) and not step.func)


def chosen_places(transformer: ColumnTransformer, chosen: Any) -> list[int]:
    """The positions of the columns that one of its steps takes, which may be given in any of pandas' ways."""
    places = pd.Series(range(transformer.n_features_in_), getattr(transformer, "feature_names_in_", None))
    named = isinstance(chosen.start or chosen.stop if isinstance(chosen, slice) else chosen, str)
    named |= any(isinstance(name, str) for name in np.ravel(chosen))
    return list(np.atleast_1d(places.loc[chosen] if named else places.iloc[chosen]).tolist())


def _visit(step: Any, columns: list[Column]) -> list[Column] | None:
    """Follow the columns to the first step that changes their meaning.

    Returns the step's own columns if some of them are still these; the others are stand-ins.
    """
    if isinstance(step, Pipeline):
        following: list[Column] | None = columns
        for _, each in step.steps:
            following = following and _visit(each, following)
        return following
    if isinstance(step, FeatureUnion):
        for _, each in step.transformer_list:
            _visit(each, columns)
        return None
    if isinstance(step, ColumnTransformer):
        given = []
        for name, each, chosen in step.transformers_:
            picked, span = (
                [columns[place] for place in chosen_places(step, chosen)],
                step.output_indices_[name],
            )
            if each != "drop" and picked:
                given += _visit(each, picked) or [Column("") for _ in range(span.start, span.stop)]
        return given
    _collect_values(step, columns)
    imputes = isinstance(step, SimpleImputer) and len(step.get_feature_names_out()) == len(columns)
    return columns if imputes or passes_through(step) else None


def _collect_values(step: Any, columns: list[Column]) -> None:
    """Note the categories, words, typical numbers and thresholds that a step holds for its columns."""
    for place, column in enumerate(columns):
        column.used = True
        if hasattr(step, "categories_"):
            column.categories = [value for value in step.categories_[place].tolist() if not pd.isna(value)]
        column.words = column.words or sorted(getattr(step, "vocabulary_", ()))
    if booster := as_booster(step):
        for column, feature, thresholds in zip(columns, booster.features, booster.thresholds(), strict=True):
            column.numbers += thresholds
            if feature.categories:
                column.categories = [value for value in feature.categories if value != ""]
                column.has_category_dtype = booster.library != "scikit-learn"
            elif feature.is_categorical:
                column.categories = list(range(MADE_UP_CODES))
        return
    points = [getattr(step, name, None) for name in POINTS]
    middle, scale = getattr(step, "mean_", getattr(step, "center_", None)), getattr(step, "scale_", None)
    points += [middle] if middle is None or scale is None else [middle - scale, middle + scale]
    for values in points:
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.shape[-1] == len(columns):
            for column, cells in zip(columns, values.reshape(-1, len(columns)).T, strict=True):
                column.numbers += cells[np.isfinite(cells)].tolist()
    members = getattr(step, "estimators_", [])
    for member in [step, *(members.ravel() if isinstance(members, np.ndarray) else members)][:20]:
        if hasattr(member, "tree_"):
            for place, threshold in zip(member.tree_.feature, member.tree_.threshold, strict=True):
                if 0 <= place < len(columns) and np.isfinite(threshold):
                    columns[place].numbers.append(threshold)


def made_up_rows(columns: list[Column], rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    return pd.DataFrame({column.name: column.made_up(rows, random) for column in columns})


def as_given(estimator: Any, frame: pd.DataFrame, columns: list[Column]) -> Any:
    """Rows in the form in which the estimator was fitted: a data frame, a matrix, or texts."""
    for column in columns:
        if column.has_category_dtype:
            known = frame[column.name].where(frame[column.name].isin(column.categories))
            frame = frame.assign(**{column.name: pd.Categorical(known, column.categories)})
    if hasattr(estimator, "feature_names_in_") or any(column.has_category_dtype for column in columns):
        return frame
    return frame.to_numpy()[:, 0] if len(columns) == 1 and columns[0].words else frame.to_numpy()


def with_gaps(frame: pd.DataFrame, columns: list[Column]) -> list[pd.DataFrame]:
    """For each of some columns, a few rows that lack it."""
    chosen = np.random.default_rng(0).permutation([c.name for c in columns if c.used and not c.words])[:30]
    return [frame[:10].assign(**{name: frame[name][:10].where(np.zeros(10, bool))}) for name in chosen]
