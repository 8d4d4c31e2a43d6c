"""`auto`: tries the algorithms that suit the data, cheapest first, and then tunes the best few.

Its plan follows the catalog's estimates, so the result depends on the clock only with a warning.
"""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

from modelkiln.models.artifact.manifest import Scores
from modelkiln.models.catalog import CATALOG
from modelkiln.models.catalog.base import Algorithm, Grid
from modelkiln.models.catalog.linear import LeastSquares, Logistic
from modelkiln.models.common.errors import Invalid
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.models.jobs.task import Classification
from modelkiln.models.monitoring.metrics import MetricName
from modelkiln.training.fitting.recalibration import Recalibration
from modelkiln.training.model_selection.budget import FINAL_FIT_SHARE, Choice, Search, beats, best_of
from modelkiln.training.model_selection.cross_validation import Trial

REFINED = 2
# Of the time limit, for all the folds of a trial. A network gets more, as no other contender is like it.
QUICK_SHARE, QUICK_NETWORK_SHARE = 0.05, 0.3
# On fewer rows, a further trial that wins does so by luck.
MIN_NETWORK_ROWS, MIN_REFINED_ROWS = 200, 30
MIN_STEP_GAIN = 1e-3  # of the metric
GOOD_ENOUGH = {"accuracy": 0.99, "balanced_accuracy": 0.99, "f1_macro": 0.99, "roc_auc": 0.999, "r2": 0.999}
SMALL_LOG_LOSS = 0.03


@dataclass(eq=False)
class _Family:
    """A contender, and the trials that came of refining it."""

    trials: list[Trial]
    space: Grid = field(default_factory=dict)
    refined: bool = False

    @property
    def best(self) -> Trial:
        return best_of(self.trials)


def choose_algorithm(asked: Candidate, search: Search, *, images: bool, seconds: float) -> Choice:
    """The best algorithm and parameters.

    `images` is whether a convolution can take the rows, and `seconds` is the job's time limit.
    """
    monitor, metric = search.monitor, search.folds.metric.name
    linear = _candidate(
        Logistic() if isinstance(search.folds.task, Classification) else LeastSquares(), asked
    )
    if not len(search.folds):
        details = {"leaderboard": [_leaderboard_row(linear, metric, None, 0)], "skipped": []}
        return Choice(linear, details=details, deadline=math.inf)
    monitor.progress(0, f"trying {linear.entry.name}")
    families = [_Family([search.run(linear, deadline=math.inf)])]
    entries = [entry for entry in _contenders(search, images=images) if entry.name != linear.entry.name]
    candidates = [_candidate(entry, asked) for entry in entries if _affordable(entry, search, seconds)]

    def is_slow(candidate: Candidate) -> bool:
        share = QUICK_NETWORK_SHARE if candidate.entry.is_network else QUICK_SHARE
        return len(search.folds) * candidate.entry.seconds(search.fold_size) > share * seconds

    # Refining a quick algorithm mostly gains more than the first trial of a slow one.
    for slow in False, True:
        for done, candidate in enumerate(candidates):
            if is_slow(candidate) == slow and not _should_stop(search):
                monitor.progress(done / len(candidates), f"trying {candidate.entry.name}")
                trial = search.attempt(candidate)
                if trial and not search.drop_if_over_budget(trial):
                    families.append(_Family([trial]))
        if not images and search.size.rows >= MIN_REFINED_ROWS:
            for family in _ranked(families)[:REFINED]:
                _refine(family, search)
    ranked = _ranked(families)
    details = {
        "leaderboard": [
            _leaderboard_row(f.best.candidate, metric, f.best.validation, len(f.trials)) for f in ranked
        ],
        "skipped": [
            {"algorithm": entry.name, "params": entry.model_dump(exclude_defaults=True)}
            for entry in entries
            if not _affordable(entry, search, seconds)
        ],
    }

    def choice(family: _Family) -> Choice:
        tuning = search.report(family.trials, family.best, family.space) if family.space else None
        best = family.best
        return Choice(
            best.candidate,
            best.validation,
            tuning,
            details,
            recalibration=_final_recalibration(best, search),
            costs=best.costs,
        )

    fallback = replace(choice(families[0]), deadline=math.inf)
    if ranked[0] is families[0]:
        return fallback
    # The search may have overrun, and the winner still needs the time that was kept back for it.
    deadline = max(monitor.deadline, time.monotonic() + search.reserved_seconds())
    return replace(choice(ranked[0]), deadline=deadline, fallback=fallback)


def _final_recalibration(trial: Trial, search: Search) -> Recalibration | None:
    """The folds' correction, as the final fit needs it.

    A model that is fitted by its likelihood is miscalibrated for want of rows, and so less with more.
    """
    entry = trial.candidate.entry
    if trial.recalibration and (entry.is_network or isinstance(entry, Logistic)):
        return trial.recalibration.weakened(min(1, 2 * search.fold_size.rows / search.size.rows))
    return trial.recalibration


def _contenders(search: Search, *, images: bool) -> list[Algorithm]:
    size = search.size
    kinds = [kind for kind in CATALOG.values() if search.folds.task.name in kind.tasks]
    if images:
        return [kind() for kind in kinds if kind().feature_spec.convolves]
    entries = [
        entry for kind in kinds if not kind().feature_spec.convolves for entry in kind.contenders(size)
    ]
    entries = [entry for entry in entries if size.rows >= MIN_NETWORK_ROWS or not entry.is_network]
    return sorted(entries, key=lambda entry: entry.seconds(size))


def _candidate(entry: Algorithm, asked: Candidate) -> Candidate:
    """An entry with the preprocessing and the parameters that were given to `auto` itself."""
    return Candidate(entry, asked.preprocess).changed(_params(asked))


def _affordable(entry: Algorithm, search: Search, seconds: float) -> bool:
    """Whether its final fit has enough memory and time. A network can be stopped at any time."""
    try:
        entry.check(search.size)
    except Invalid:
        return False
    in_time = entry.is_network or search.final_fits * entry.seconds(search.size) <= FINAL_FIT_SHARE * seconds
    return in_time and entry.memory(search.size) <= search.memory


def _should_stop(search: Search) -> bool:
    """Whether the data has turned out easy, or the time is up."""
    return (
        _good_enough(best_of(search.trials).validation, search.folds.metric.name)
        or search.monitor.out_of_time()
    )


def _good_enough(scores: Scores | None, metric: MetricName) -> bool:
    if not scores:
        return False
    if metric == "log_loss":
        return bool(scores[metric] <= SMALL_LOG_LOSS) or _good_enough(scores, "balanced_accuracy")
    name = "r2" if "r2" in scores else metric
    return bool((scores[name] or 0) >= GOOD_ENOUGH[name])


def _refine(family: _Family, search: Search) -> None:
    """Tune by coordinate descent: along each parameter, for as long as a step to the next value pays."""
    here, settled = family.best, set[str]()
    if family.refined or not here.validation or _should_stop(search):
        return
    space, family.refined = here.candidate.entry.search_space(search.size), True
    family.space = space
    while name := next((name for name in space if name not in settled), None):
        search.monitor.progress(len(settled) / len(space), f"tuning {here.candidate.entry.name}")
        values, now, start = space[name], here.candidate.value(name), here
        # A default that is not in the list, or is left to the data, lies about its middle.
        place = values.index(now) if now in values else (len(values) - 1) / 2
        settled.add(name)
        for path in values[math.floor(place) + 1 :], values[: math.ceil(place)][::-1]:
            for value in path:
                trial = search.attempt(here.candidate.changed({name: value}))
                if not trial or (trial not in family.trials and search.drop_if_over_budget(trial)):
                    return
                if trial not in family.trials:
                    family.trials.append(trial)
                if not beats(trial, here, MIN_STEP_GAIN):
                    break
                here, settled = trial, {name}
            if here is not start:
                break


def _ranked(families: list[_Family]) -> list[_Family]:
    """The families, best first. A tie goes to the cheaper, which was tried earlier."""
    left, ranked = {family.best: family for family in families}, []
    while left:
        ranked.append(left.pop(best_of(list(left))))
    return ranked


def _leaderboard_row(candidate: Candidate, metric: MetricName, scores: Scores | None, trials: int) -> Scores:
    figure = scores and scores[metric]
    return {"algorithm": candidate.entry.name, metric: figure, "params": _params(candidate), "trials": trials}


def _params(candidate: Candidate) -> dict[str, Any]:
    return candidate.entry.model_dump(exclude_defaults=True)
