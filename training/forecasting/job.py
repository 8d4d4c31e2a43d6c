"""The steps of a job that trains `forecast`, from its dataset to a checked artifact."""

import pickle

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION, Manifest, Metrics, Parity
from modelkiln.models.artifact.onnx_walk import has_trees
from modelkiln.models.artifact.runtime import Runtime, join_batches
from modelkiln.models.artifact.series import ENDS_KEY, PAST
from modelkiln.models.catalog.series import Forecast
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, take_rows
from modelkiln.models.dataset.storage import load_dataset
from modelkiln.models.evaluation.census import take_census
from modelkiln.models.evaluation.comparison import Contender, compare_answers
from modelkiln.models.evaluation.input_summary import describe_inputs, make_example
from modelkiln.models.forecasting.assembly import assemble
from modelkiln.models.forecasting.panel import Panel
from modelkiln.models.forecasting.rows import by_name, series_rows
from modelkiln.models.forecasting.steps import describe_step
from modelkiln.models.forecasting.windows import Windows, truth_of
from modelkiln.models.jobs.job import Comparison
from modelkiln.models.jobs.promotion import what_would_break
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.export.onnx_and_pickle import Export, parity_failed
from modelkiln.training.export.parity import SINGLE_ROWS
from modelkiln.training.forecasting.backtests import Backtest, choose_mix, cross_fitted, plan_folds, score
from modelkiln.training.forecasting.intervals import calibrate
from modelkiln.training.forecasting.learners import Examples, Learners, draw_examples, learn
from modelkiln.training.forecasting.model import Model
from modelkiln.training.forecasting.preparation import Prepared, prepare, without_strays
from modelkiln.training.forecasting.report_data import report_data_of
from modelkiln.training.graph import Graph
from modelkiln.training.pipeline import Artifacts, lineage_of

TOLERANCE = 1e-6
ALLOWED_FLIPS = 0.01  # the share of windows in which rounding may tip a tree's branch
MIN_BACKTESTS = 2  # each is scored with the mix that the others choose


def train(spec: JobSpec, monitor: Monitor) -> Artifacts:
    params, metric, seed = spec.recipe.entry(), spec.plan.metric, spec.recipe.seed
    assert isinstance(params, Forecast)
    assert metric is not None

    # Sort the rows into series, and find their step and seasons.
    monitor.progress(0, "preparing")
    prepared = prepare(load_dataset(spec.dataset.path), spec.plan, params, monitor.warnings)
    layout, panel = prepared.layout, prepared.panel
    ends, folds = Windows.at_ends(panel, layout), plan_folds(panel, layout, seed)
    if not folds:
        raise Invalid("The series have too many gaps to test a forecast on. Add rows.", code="too_few_rows")
    examples = {} if monitor.out_of_time() else draw_examples(panel, layout, metric, seed)

    # Backtest every method, choose the mix, and fit its learners again on all rows.
    backtests, tested = _backtest(folds, examples, seed, monitor)
    monitor.progress(len(folds) / (len(folds) + 1), "fitting on all rows")
    mix, forecasts = choose_mix(backtests, metric), cross_fitted(backtests, metric)
    errors, calibration = calibrate(backtests, forecasts)
    mixed = {view: learner for view, learner in tested.items() if view in mix}
    model = Model(layout, mix, _refit(mixed, examples, ends, seed, monitor), errors)

    # Export it, check the graph against the fit, and describe it.
    monitor.progress(1, "checking")
    export = _export_checked(model, [ends, backtests[0].windows])
    monitor.warn(
        "holds_training_rows",
        f"This version's ONNX file and pickle hold training rows: the last {layout.window:,} steps of each "
        "series. Share them only with those who may read the data.",
    )
    metrics = Metrics(
        train={"rows": int(panel.observed.sum())},
        test=score(backtests, forecasts),
        baseline=score(backtests, [each.baseline for each in backtests]),
    )
    signature = describe_inputs(prepared.signature, prepared.table, {}, warnings=[])
    manifest = Manifest(
        format_version=2,
        algorithm=params.name,
        task="forecasting",
        operations=list(params.operations),
        params=params.model_dump()
        | {"horizon": layout.horizon, "season": layout.seasons[0], "fill": layout.fill},
        signature=signature,
        series=layout,
        target=spec.plan.target,
        classes=None,
        sampler=None,
        row_bytes=export.row_bytes,
        has_trees=has_trees(export.proto),
        example=make_example(signature, prepared.table),
        metrics=metrics,
        details=_details(model, panel, backtests, forecasts),
        parity=export.parity,
        lineage=lineage_of(spec, "cpu"),
        calibration=calibration,
        census=take_census(signature, prepared.table),
        warnings=spec.plan.warnings + monitor.warnings,
        refit=True,
        learned_until={layout.columns.time: panel.last_times.max()},
    )
    stored = panel.take(ends.series, layout.window)
    export.proto.metadata_props.add(key=ENDS_KEY, value=stored.packed())
    return Artifacts(
        manifest=manifest,
        onnx=export.with_manifest(manifest),
        pickle=_pickle(model, stored),
        seen=np.empty(0, np.uint64),
        report_data=report_data_of(manifest, model, backtests, forecasts),
        comparison=_compare_with_live(spec, manifest, prepared, backtests[0], forecasts[0]),
    )


def _backtest(
    folds: list[tuple[Windows, Windows]], examples: dict[str, Examples], seed: int, monitor: Monitor
) -> tuple[list[Backtest], Learners]:
    """Run the backtests that there is time for, and return them with the learners of the latest.

    The first `MIN_BACKTESTS` always run, and a learner that one of them has no time for is left out of all.
    """
    views, backtests, latest = list(examples), list[Backtest](), Learners()
    for done, (cuts, windows) in enumerate(folds):
        monitor.progress(done / (len(folds) + 1), "backtesting")
        learners = Learners()
        for view in views:
            if monitor.out_of_time():
                break
            with monitor.one_of((len(folds) + 1 - done) * len(views) - len(learners)):
                learners[view] = learn(view, examples[view], cuts, seed, monitor)
        if done >= MIN_BACKTESTS and monitor.out_of_time():
            break
        views, latest = list(learners), latest or learners
        backtests.append(Backtest.run(windows, learners))
    return [each.with_learners(views) for each in backtests], {view: latest[view] for view in views}


def _refit(
    tested: Learners, examples: dict[str, Examples], ends: Windows, seed: int, monitor: Monitor
) -> Learners:
    """Fit these learners again on all rows. One whose fit does not end in time stays as it was tested."""
    learners = dict(tested)
    for view in tested:
        if monitor.out_of_time():
            break
        learner = learn(view, examples[view], ends, seed, monitor)
        if not monitor.out_of_time():
            learners[view] = learner
    return learners


def _export_checked(model: Model, samples: list[Windows]) -> Export:
    """Export the model, and compare the graph with it on some of these windows, together and alone."""
    inputs = join_batches([windows.chunks()[0].inputs() for windows in samples])
    graph, rows = Graph(), len(inputs[PAST])
    proto, row_bytes = graph.finish(model.build(graph, inputs)), graph.row_bytes()
    runtime = Runtime(proto.SerializeToString(), row_bytes=row_bytes)
    singles = [runtime.run(take_rows(inputs, slice(i, i + 1))) for i in range(min(rows, SINGLE_ROWS))]
    found = join_batches([runtime.run(inputs), *singles])
    inputs = take_rows(inputs, np.r_[:rows, : len(singles)])
    # Series differ in their units, so each is held to its own size.
    sizes = np.nanmean(np.abs(inputs[PAST]), axis=1)
    differences = [np.abs(found[name] - values).max(axis=1) for name, values in model.answer(inputs).items()]
    errors = np.sort(np.nan_to_num(np.max(differences, axis=0) / np.where(sizes, sizes, 1), nan=np.inf))
    error = errors[-1 - int(ALLOWED_FLIPS * rows)]
    if not error <= TOLERANCE:
        raise parity_failed(error, TOLERANCE)
    parity = Parity(passed=True, rows=rows, max_error=error, tolerance=TOLERANCE, label_agreement=None)
    return Export(proto, row_bytes, runtime, parity)


def _details(
    model: Model, panel: Panel, backtests: list[Backtest], forecasts: list[Array]
) -> dict[str, object]:
    layout = model.layout
    return {
        "series": len(panel),
        "group_by": layout.columns.series,
        "time": layout.columns.time_names,
        "step": describe_step(layout.step),
        "season": layout.seasons[0],
        "seasons": layout.seasons,
        "horizon": layout.horizon,
        "window": layout.window,
        "known": [column.name for column in layout.known],
        "mix": model.mix,
        "methods": {
            name: score(backtests, [each.mixed({name: 1}) for each in backtests])
            for name in backtests[0].forecasts
        },
        "backtests": [
            score([each], [forecast]) | {"baseline": score([each], [each.baseline])}
            for each, forecast in zip(backtests, forecasts, strict=True)
        ],
    }


def _pickle(model: Model, ends: Panel) -> bytes:
    """The model's parts as plain values. Only the ONNX file can run them."""
    learners = {name: learner.portable() for name, learner in model.learners.items() if learner}
    parts = {
        "layout": model.layout.model_dump(),
        "mix": model.mix,
        "learners": learners,
        "series": ends.arrays(),
    }
    return pickle.dumps(parts | {"errors": model.errors._asdict()})


def _compare_with_live(
    spec: JobSpec, manifest: Manifest, prepared: Prepared, latest: Backtest, forecasts: Array
) -> Comparison | None:
    """Both versions' metric on the latest backtest's windows whose future the live one has not learned."""
    live = spec.live
    if not (live and live.onnx and spec.metric) or what_would_break(manifest, live.manifest):
        return None
    layout, target = live.manifest.series, manifest.target
    assert layout is not None
    assert target is not None
    if (layout.step.slots, layout.columns) != (prepared.layout.step.slots, prepared.layout.columns):
        return None
    # The live version has a window of its own, and numbers its categories in its own way.
    layout = layout.model_copy(update={"step": prepared.layout.step})
    rows = series_rows(by_name(prepared.signature, prepared.table), layout.columns, target, layout.known, [])
    rows, panel = without_strays(rows, layout.step, layout.columns.time, []), prepared.panel
    theirs = assemble(rows.take(panel.find(rows.series) >= 0), layout, [])
    windows = Windows(theirs, layout, latest.windows.series, latest.windows.origins)
    fresh = latest.windows.times(0, 1)[:, 0] > live.manifest.latest_time
    fresh &= (theirs.lengths == panel.lengths)[windows.series]
    truth, known = truth_of(latest.actual[fresh, : layout.horizon], latest.scales[fresh])
    runtime = Runtime(live.onnx.read_bytes(), row_bytes=live.manifest.row_bytes)
    answers = [runtime.run(chunk.inputs(), [PREDICTION]) for chunk in windows.take(fresh).chunks()]
    new = Contender(manifest, {PREDICTION: forecasts[fresh, : layout.horizon][known]})
    old = Contender(live.manifest, {PREDICTION: join_batches(answers)[PREDICTION][known]} if answers else {})
    comparison = compare_answers(spec.metric, truth, new, old, live.number, np.nonzero(known)[0])
    return comparison.model_copy(update={"rows_left_out": int((~np.isnan(latest.actual[~fresh])).sum())})
