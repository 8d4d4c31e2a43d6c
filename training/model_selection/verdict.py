"""What `auto` publishes once its search has ended, and how the version describes that search."""

import math
import time
from typing import Any

from modelkiln.models.artifact.manifest import Tuning
from modelkiln.models.catalog import Ensemble
from modelkiln.models.common.types import Array, take_rows
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.models.monitoring.significance import jackknife
from modelkiln.training.model_selection.budget import Choice
from modelkiln.training.model_selection.cross_validation import CrossValidator, Trial
from modelkiln.training.model_selection.members import Member
from modelkiln.training.model_selection.portfolio import tuning_space
from modelkiln.training.model_selection.schedule import MIN_RESERVED_SHARE, SHORT_SECONDS, Schedule
from modelkiln.training.model_selection.standings import (
    as_request,
    best_of_each_algorithm,
    leaderboard_row,
    scored,
)

CONFIDENCE = 0.8  # that one model is better by the metric, where a blend has the lower loss


def untested(candidate: Candidate, metric: Metric) -> Choice:
    """The choice where no trial has ended. One that failed in the folds fails again, with its cause."""
    details = {"leaderboard": [leaderboard_row(Trial(candidate), metric, 0)], "skipped": []}
    return Choice(candidate, details=details, deadline=math.inf)


def verdict(asked: Candidate, schedule: Schedule) -> Choice:
    """The blend if it is better than the best model alone, or if `asked` is an ensemble; else that model."""
    standings, search, folds = schedule.standings, schedule.search, schedule.search.folds
    if not standings.trials:
        return untested(search.trials[0].candidate, folds.metric)

    def blended(members: list[Member]) -> Trial:
        mean: Any = sum(member.weight * standings.predictions(member.trial) for member in members)
        entry = Ensemble(**asked.entry.model_dump(exclude_unset=True))
        return folds.measure(Candidate(entry, asked.preprocess), {folds.task.outputs[0]: mean})

    alone = standings.best_alone()
    members = schedule.members_in_time() if schedule.blends else []
    gains = len(members) > 1 and standings.is_gain(standings.blend.loss, standings.loss(alone))
    winner = blended(members) if gains or isinstance(asked.entry, Ensemble) else alone
    if not isinstance(asked.entry, Ensemble) and (winner is alone or _is_ahead(alone, winner, folds)):
        members = schedule.members(standings.blend_of([alone]))
        winner = blended(members) if members[0].bagged else alone
    search.restore_models([member.trial for member in members if member.bagged])
    # The search may have overrun, and the final fits still need the time that was kept back for them.
    needed = min(schedule.final_seconds(members), MIN_RESERVED_SHARE * schedule.seconds + SHORT_SECONDS)
    return Choice(
        winner.candidate,
        winner.validation,
        _tuning(winner, schedule),
        _details(winner, members, schedule),
        deadline=max(search.monitor.deadline, time.monotonic() + needed),
        recalibration=None if winner is alone else winner.recalibration,  # a member brings its own
        costs=winner.costs,
        out_of_fold=(folds.rows.take(folds.held), winner.outputs),
        members=members,
    )


def _is_ahead(trial: Trial, other: Trial, folds: CrossValidator) -> bool:
    """Whether a trial is better than another by the metric, and by more than luck."""
    if trial.objective <= other.objective:
        return False
    target = folds.held_target

    def objective(of: Trial, rows: Array) -> float:
        return folds.metric.signed(target.take(rows).evaluate(take_rows(of.outputs, rows), of.costs))

    units = folds.rows.splitter.take(folds.held).units
    error = jackknife(lambda rows: objective(trial, rows) - objective(other, rows), len(target), units)
    return trial.objective - other.objective > error.margin(CONFIDENCE)


def _tuning(winner: Trial, schedule: Schedule) -> Tuning | None:
    """The trials along the winner's own parameters."""
    candidate = winner.candidate
    space = tuning_space(candidate.entry, schedule.search.size)
    chosen = {name: candidate.value(name) for name in space}
    same_kind = schedule.standings.of(type(candidate.entry))
    family = [trial for trial in same_kind if trial.candidate.changed(chosen) == candidate]
    return schedule.search.report(family, winner, space) if space and len(family) > 1 else None


def _details(winner: Trial, members: list[Member], schedule: Schedule) -> dict[str, Any]:
    name, metric = winner.candidate.entry.name, schedule.search.folds.metric
    others = [trial for trial in schedule.search.trials if trial.candidate.entry.name != name]
    of_its_kind = [trial for trial in schedule.search.trials if trial not in others]
    count = sum(bool(trial.validation or trial.error) for trial in of_its_kind)
    rows = [leaderboard_row(winner, metric, count or 1), *best_of_each_algorithm(others, metric)]
    details: dict[str, Any] = {"leaderboard": rows, "skipped": list(map(as_request, schedule.skipped))}
    if isinstance(winner.candidate.entry, Ensemble):
        details["members"] = [scored(each.trial, metric) | {"weight": each.weight} for each in members]
    return details
