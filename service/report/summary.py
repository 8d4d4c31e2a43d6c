"""The sentences that open a report."""

import math

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.manifest import Manifest, Scores
from modelkiln.models.forecasting.steps import describe_step
from modelkiln.models.jobs.task import counted_rows

Z = 1.96
MIN_ROWS_FOR_A_RANGE, BALANCED_LEAD = 10, 0.05
MAX_TARGETS = 5
GROUPED = (
    "They are whole groups, whose rows resemble each other, so other groups may give quite another figure."
)
LATEST = "They are the latest rows, all from one period, so another period may give quite another figure."
IMPORTED = (
    "It was trained elsewhere, and the test rows are those of its reference dataset. If it did learn from "
    "them, these figures flatter it."
)
REFITTED = "It was then fitted again on all rows, the test rows too. These figures come from before that."


def summarise(manifest: Manifest) -> list[str]:
    test, baseline = manifest.metrics.test, manifest.metrics.baseline
    if not (manifest.lineage or test):
        return ["This graph was made elsewhere. modelkiln checked that it runs, but has not measured it."]
    if manifest.series and test and baseline:
        return _forecast(manifest, test, baseline)
    if manifest.task not in ("classification", "regression"):
        return _unsupervised(manifest)
    if not (test and baseline):
        return [
            "No rows were kept for a test, so nothing here says how the model does on new ones.",
            f"The figures below are from its {manifest.metrics.train['rows']:,} training rows.",
        ]
    if manifest.task == "classification":
        sentences = _classification(test, baseline, _dependence(manifest))
    elif manifest.targets:
        sentences = _several_targets(test, _dependence(manifest))
    else:
        sentences = _regression(test, baseline, manifest.calibration, _dependence(manifest))
    costs = [f"{number(cost)} for “{name}”" for name, cost in (manifest.costs or {}).items() if cost != 1]
    if costs:
        sentences.append(f"Its label is the class with the largest probability × cost: {', '.join(costs)}.")
    if manifest.lineage and "effective_rows" in test:
        sentences.append(
            f"Each row counts by its “{manifest.lineage.request['weight']}”, so these figures are as certain "
            f"as those of {test['effective_rows']:,.0f} rows that count alike."
        )
    if members := manifest.details.get("members"):
        shares = ", ".join(f"{member['algorithm']} ({member['weight']:.0%})" for member in members)
        sentences.append(f"It is a weighted mean of models: {shares}.")
    if manifest.refit:
        sentences.append(REFITTED)
    if not manifest.lineage:
        sentences.append(IMPORTED)
    return sentences


def _dependence(manifest: Manifest) -> str | None:
    """Why the test rows are not independent, which a range around their figure would assume."""
    request = manifest.lineage.request if manifest.lineage else {}
    codes = {warning.code for warning in manifest.warnings}
    if request.get("order_by") or "split_by_time" in codes:
        return LATEST
    return GROUPED if request.get("group_by") or "split_by_group" in codes else None


def wilson(share: float, rows: float) -> tuple[float, float]:
    """Wilson's (1927) interval of 95%, which holds near 0 and 1 too."""
    middle, half = share + Z**2 / (2 * rows), Z * math.sqrt(share * (1 - share) / rows + (Z / rows / 2) ** 2)
    return (middle - half) / (1 + Z**2 / rows), (middle + half) / (1 + Z**2 / rows)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _comparison(*, better: bool, clearly: bool) -> str:
    if clearly:
        return "so the model is clearly better than that"
    return "and these rows are too few to tell the two apart" if better else "so the model is no better"


def _classification(test: Scores, baseline: Scores, dependence: str | None) -> list[str]:
    accuracy, usual, rows = test["accuracy"], baseline["accuracy"], test["rows"]
    low, high = wilson(accuracy, counted_rows(test))
    sentences = [
        f"It is right on {accuracy:.1%} of {counted(rows, 'test row')}, kept out of its training.",
        dependence or f"On new rows like them, expect {low:.1%} to {high:.1%}, with 95% confidence.",
    ]
    always = f"Always answering the commonest class is right on {usual:.1%}"
    balanced, usual_balanced = test["balanced_accuracy"], baseline["balanced_accuracy"]
    if low <= usual and balanced > usual_balanced + BALANCED_LEAD:
        alike = (
            f"With every class counted alike, the model scores {balanced:.1%}, against {usual_balanced:.1%}."
        )
        return [*sentences, f"{always}, but finds no other class.", alike]
    if dependence:
        return [*sentences, f"{always}."]
    return [*sentences, f"{always}, {_comparison(better=accuracy > usual, clearly=low > usual)}."]


def rmse_range(rmse: float, calibration: Calibration) -> tuple[float, float]:
    """A 95% interval for the RMSE, by the delta method on its logarithm.

    Few rows understate their spread, so it is taken to be at least that of normal errors.
    """
    factor = math.exp(Z * max(calibration.spread, math.sqrt(2)) / math.sqrt(calibration.rows) / 2)
    return rmse / factor, rmse * factor


def _regression(
    test: Scores, baseline: Scores, calibration: Calibration | None, dependence: str | None
) -> list[str]:
    rmse, rows, usual, high = test["rmse"], test["rows"], baseline["rmse"], math.inf
    tested = counted(rows, "test row")
    sentences = [f"Its typical error (RMSE) is {number(rmse)} on {tested}, kept out of its training."]
    always = f"Always answering the mean has an error of {number(usual)}"
    if dependence:
        return [*sentences, dependence, f"{always}."]
    if calibration and rows >= MIN_ROWS_FOR_A_RANGE:
        low, high = rmse_range(rmse, calibration)
        sentences.append(
            f"On new rows like them, expect {number(low)} to {number(high)}, with about 95% confidence."
        )
    return [*sentences, f"{always}, {_comparison(better=rmse < usual, clearly=high < usual)}."]


def _several_targets(test: Scores, dependence: str | None) -> list[str]:
    errors = [f"{number(each['rmse'])} for “{name}”" for name, each in test["per_target"].items()]
    listed = ", ".join(errors[:MAX_TARGETS]) + (", …" if len(errors) > MAX_TARGETS else "")
    tested = counted(test["rows"], "test row")
    sentences = [f"On {tested}, kept out of its training, its typical error (RMSE) is {listed}."]
    if test["r2"] is not None:
        sentences.append(f"The mean R² is {test['r2']:.3f}, where always answering the means gives about 0.")
    sentences.append("The overall errors below are in the targets' standard deviations.")
    return [*sentences, dependence] if dependence else sentences


def _forecast(manifest: Manifest, test: Scores, baseline: Scores) -> list[str]:
    layout, details = manifest.series, manifest.details
    assert layout is not None

    def errors(scores: Scores) -> str:
        mase = "" if scores["mase"] is None else f"a MASE of {number(scores['mase'])} and "
        return f"{mase}an RMSE of {number(scores['rmse'])}"

    steps = f"{counted(layout.horizon, 'step')} of {describe_step(layout.step)}"
    repeated = "value" if layout.naive_season == 1 else f"{layout.naive_season:,} steps"
    mix = ", ".join(f"{name.replace('_', ' ')} ({weight:.0%})" for name, weight in details["mix"].items())
    return [
        f"It forecasts {details['series']:,} series, {steps} ahead.",
        f"On {counted(test['rows'], 'value')} in rolling backtests, it has {errors(test)}.",
        f"Repeating the last {repeated} has {errors(baseline)}.",
        f"It is a weighted mean of {mix}, and has since learned from the latest rows too.",
    ]


def _unsupervised(manifest: Manifest) -> list[str]:
    details, metrics = manifest.details, manifest.metrics
    sentences = [
        f"It learned from {metrics.train['rows']:,} rows. With no right answers, it has no baseline to beat."
    ]
    if ratios := details.get("explained_variance_ratio"):
        sentences.append(
            f"It keeps {sum(ratios):.1%} of the variance in {counted(len(ratios), 'component')}."
        )
    error = (metrics.test or metrics.train).get("reconstruction_rmse")
    if error is not None:
        kind = "test" if metrics.test else "training"
        fills = manifest.signature.image and manifest.signature.image.holes
        does = "fills random holes in" if fills else "rebuilds"
        sentences.append(f"It {does} the {kind} rows with a typical error of {number(error)}.")
    if trust := details.get("trustworthiness"):
        sentences.append(f"Its map keeps neighbours with a trustworthiness of {trust:.2f}, where 1 is best.")
    if manifest.task == "clustering":
        sentences.append(f"It sorts rows into {counted(len(manifest.classes or []), 'cluster')}.")
    if (silhouette := details.get("silhouette")) is not None:
        verdict = "are distinct" if silhouette > 0.5 else "touch" if silhouette > 0.25 else "overlap a lot"
        sentences.append(f"They {verdict}: their silhouette is {silhouette:.2f}, where 1 is best.")
    if details.get("precision") is not None and details.get("coverage") is not None:
        sentences.append(
            f"{details['precision']:.0%} of its samples lie among real rows, and {details['coverage']:.0%} "
            "of the real rows have a sample near them."
        )
    if pairs := details.get("pair_similarity"):
        first, second = details["worst_pair"]
        sentences.append(
            f"Their pairs of columns match the real ones to {pairs:.0%}, where unrelated columns would reach "
            f"{details['pair_similarity_unrelated']:.0%}. “{first}” with “{second}” is kept least well."
        )
    return sentences
