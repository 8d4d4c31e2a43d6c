"""The trials of `auto` so far, the best blend of them, and the time that publishing it will take."""

import math
import time
from typing import Any

from modelkiln.models.artifact.manifest import Scores
from modelkiln.models.catalog import Ensemble
from modelkiln.models.catalog.base import Algorithm, Grid
from modelkiln.models.catalog.kernels import KernelMethod, KernelRidge
from modelkiln.models.catalog.linear import LeastSquares, Logistic
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, take_rows
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.models.monitoring.metrics import METRICS, Metric
from modelkiln.models.monitoring.significance import jackknife
from modelkiln.training.model_selection.blending import Blend, Blender
from modelkiln.training.model_selection.budget import MARGIN, Choice, Search, beats, best_of
from modelkiln.training.model_selection.cross_validation import Attempt, Trial
from modelkiln.training.model_selection.members import ROUNDS_POWER, Member
from modelkiln.training.model_selection.portfolio import Shape, shape_of

LINEAR = Logistic, LeastSquares
SOLVED_R2, TRUSTED_ROWS = 0.9999, 300
MIN_RESERVED_SHARE, MAX_RESERVED_SHARE = 0.1, 0.7  # of the time, for the final fits
TRIAL_SHARE = 0.7  # of the time that is left, for one candidate
UNSTOPPABLE_SHARE = 0.2  # of all the cores' time, for a trial that cannot stop early
MAX_TREES = 3000  # ONNX Runtime takes about a millisecond to send one row through them
CONFIDENCE = 0.8


class Standings:
    """Runs rounds of trials within the time, and keeps the best blend of all so far."""

    def __init__(self, asked: Candidate, search: Search, seconds: float, *, blends: bool) -> None:
        """With `blends`, the choice may be an ensemble; it always is if `asked` is one."""
        self._asked, self._search, self._seconds = asked, search, seconds
        self._folds, self._monitor, self.seed = search.folds, search.monitor, search.folds.seed
        self._insists = isinstance(asked.entry, Ensemble)
        self._blends = blends or self._insists
        # Weights are fitted to a smooth loss, also where the metric counts labels or ranks.
        task, metric = self._folds.task, self._folds.metric
        self._loss = metric if metric.name == "mae" else METRICS["log_loss" if task.classes else "rmse"]
        self._skipped: list[Candidate] = []
        self._finished: list[Trial] = []
        self._blend = Blend({}, math.inf)
        self._search_seconds = self._monitor.seconds_left

    def run(
        self, candidates: list[Candidate], *, always: bool = False, beside: list[Candidate] | None = None
    ) -> bool:
        """Try those that are affordable, and return whether there was time for any.

        With `always` they finish whatever the time, and those `beside` them have the usual time.
        """
        search, deadline = self._search, self._deadline()
        if always:
            first = candidates if not self._finished else self._affordable(candidates)
            attempts, candidates = [Attempt(candidate) for candidate in first], beside or []
        else:
            attempts = []
        untried = [each for each in self.untried(candidates) if all(each != a.candidate for a in attempts)]
        for candidate in self._affordable(untried):
            attempts.append(Attempt(candidate, deadline, self._least_seconds(candidate), TRIAL_SHARE))
        if not attempts:
            return True
        names = dict.fromkeys(attempt.candidate.entry.name for attempt in attempts)
        spent = 1 - self._monitor.seconds_left / (self._search_seconds or 1)
        self._monitor.progress(0 if math.isnan(spent) else spent, f"trying {', '.join(names)}")
        trials = search.run(attempts)
        self._finished += [trial for trial in trials if trial.validation]
        self._finished.sort(key=lambda trial: not isinstance(trial.candidate.entry, LINEAR))
        if self._finished:
            self._reblend()
        return any(trial.validation or trial.error for trial in trials)

    def untried(self, candidates: list[Candidate]) -> list[Candidate]:
        seen = [*self._skipped, *(trial.candidate for trial in self._search.trials)]
        return [each for i, each in enumerate(candidates) if each not in seen + candidates[:i]]

    def _affordable(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those whose trial and final fit have enough memory and time, by the catalog's estimates."""
        search = self._search

        def fits(entry: Algorithm) -> bool:
            size = search.size_for(entry, search.size)
            try:
                entry.check(size)
            except Invalid:
                return False
            if entry.memory(size) > search.memory:
                return False
            if entry.is_network:
                return True
            share = 1 if isinstance(entry, GradientBoosting) else UNSTOPPABLE_SHARE
            trial = len(self._folds) * search.estimate(entry, search.fold_size)
            final = 0 if share == 1 else search.final_fits * search.estimate(entry, search.size)
            return max(trial, final) <= max(share * self._seconds * search.threads, 3)

        self._skipped += [each for each in candidates if not fits(each.entry)]
        return [each for each in candidates if each not in self._skipped]

    def _least_seconds(self, candidate: Candidate) -> float:
        """The time that is needed to begin a trial. One that can stop early needs half of what it wants."""
        entry = candidate.entry
        seconds = self._search.trial_seconds(candidate)
        return seconds / 2 if entry.is_network or isinstance(entry, GradientBoosting) else seconds

    def _deadline(self) -> float:
        """When the search has to end, so that the final fits of the present blend end in time."""
        if self._search_seconds == math.inf:
            return math.inf
        needed = self._final_seconds(self._members(self._blend))
        least, most = MIN_RESERVED_SHARE * self._search_seconds, MAX_RESERVED_SHARE * self._search_seconds
        return self._monitor.deadline - min(max(needed, least), most)

    def _final_seconds(self, members: list[Member]) -> float:
        """How long the fits outside the folds will take, with a refit if there is one."""
        search, total = self._search, 0.0
        for member in members:
            entry = member.trial.candidate.entry
            growth = search.growth(entry)
            if isinstance(entry, GradientBoosting):
                growth *= min((search.size.rows / search.fold_size.rows) ** ROUNDS_POWER, 2)
            total += member.trial.seconds * growth * (search.final_fits - member.bagged)
        return MARGIN * total / math.sqrt(search.threads)  # neither few fits nor one keep all cores busy

    def _predictions(self, trial: Trial) -> Array:
        return trial.outputs[self._folds.task.outputs[0]]

    def _reblend(self) -> None:
        predictions = [self._predictions(trial) for trial in self._finished]
        self._blender = blender = Blender(self._folds.held_target, self._loss, predictions)
        everything = list(range(len(predictions)))
        self._whole = blender.greedy(everything)
        self._blend = blender.fewest(sorted(self._whole.weights), least=2 if self._insists else 1)
        kept = [self._finished[i] for i in self._whole.weights] + [self._best_alone()]
        for trial in self._finished:
            if trial not in kept:
                trial.models = []  # should it return to the blend, it is fitted once more

    def _best_alone(self) -> Trial:
        """The best trial by the metric. A linear model, or else a kernel, wins unless it is really behind."""
        best = best_of(sorted(self._finished, key=self._loss_of_trial))
        loss, metric = self._loss_of_trial(best), self._folds.metric
        goes_by_loss = metric is self._loss or metric.name == "r2"
        for kinds in LINEAR, (KernelMethod,):
            is_close = self.loss_of(*kinds) <= loss + self._blender.price(loss)
            if is_close and (goes_by_loss or not beats(best, self.best(*kinds))):
                return self.best(*kinds)
        return best

    def _loss_of_trial(self, trial: Trial) -> float:
        return self._blender.losses[self._finished.index(trial)]

    def _of(self, *kinds: type[Algorithm]) -> list[Trial]:
        return [trial for trial in self._finished if isinstance(trial.candidate.entry, kinds)]

    def has(self, *kinds: type[Algorithm]) -> bool:
        return bool(self._of(*kinds))

    def best(self, *kinds: type[Algorithm]) -> Trial:
        return min(self._of(*kinds), key=self._loss_of_trial)

    def best_shape(self, *kinds: type[Algorithm]) -> Shape:
        return shape_of(self.best(*kinds).candidate) if self.has(*kinds) else Shape()

    def shape_is_in_reach(self, shape: Shape, factor: float, *kinds: type[Algorithm]) -> bool:
        """Whether a model of these kinds with this shape has a loss within that factor of their best."""
        shaped = (trial for trial in self._of(*kinds) if shape <= shape_of(trial.candidate))
        return any(self._loss_of_trial(trial) <= factor * self.loss_of(*kinds) for trial in shaped)

    def loss_of(self, *kinds: type[Algorithm]) -> float:
        return min(map(self._loss_of_trial, self._of(*kinds)), default=math.inf)

    def members_of(self, kind: type[Algorithm]) -> list[Trial]:
        """The blend's members of this kind, the heaviest first."""
        members = (self._finished[i] for i in self._blend.weights)
        return [trial for trial in members if isinstance(trial.candidate.entry, kind)]

    def is_in_reach(self, kind: type[Algorithm], factor: float) -> bool:
        """Whether this kind of model is in the blend, or has a loss within that factor of the best."""
        return self.has(kind) and (
            bool(self.members_of(kind)) or self.loss_of(kind) <= factor * self.loss_of(Algorithm)
        )

    @property
    def blend_loss(self) -> float:
        return self._blend.loss

    def has_gained_on(self, loss: float) -> bool:
        return self._blend.loss < loss - self._blender.price(loss)

    @property
    def linear_model_suffices(self) -> bool:
        """Whether other kinds of model have been tried, and add nothing."""
        if not (self.has(GradientBoosting) and self.has(*LINEAR)):
            return False
        return self.loss_of(*LINEAR) <= self._whole.loss + self._blender.price(self._whole.loss)

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to gain: the best model makes no error out of fold."""
        if self._insists and len(self._finished) < 2:
            return False
        if not self._finished:
            return False
        best = self.best(Algorithm)
        # Trees can be right on a few rows by a hair, where a smooth model would leave a margin.
        if best.candidate.entry.feature_spec.trees and len(self._folds.held) < TRUSTED_ROWS:
            return False
        scores = best.validation or {}
        return scores.get("accuracy") == 1 or (scores.get("r2") or 0) >= SOLVED_R2

    def space(self, candidate: Candidate) -> Grid:
        """The parameters along which a candidate is tuned."""
        entry = candidate.entry
        if isinstance(entry, KernelRidge) and entry.kernel == "ard":
            return {}  # it chooses its own
        return entry.search_space(self._search.size) if isinstance(entry, (*LINEAR, KernelMethod)) else {}

    def _members(self, blend: Blend) -> list[Member]:
        """The blend's members. Boosted models and networks keep their folds' models, if those serve."""
        folds, search = self._folds, self._search
        members = [Member(self._finished[i], share, folds.fold_sizes) for i, share in blend.weights.items()]
        if len(folds) < 2 or len(folds.rows) < search.size.rows or folds.rows.splitter.ordered:
            return members
        spare = MAX_TREES - sum(self._trees(member.trial) for member in members)
        for member in sorted(members, key=lambda member: self._trees(member.trial)):
            entry, more = member.trial.candidate.entry, (len(folds) - 1) * self._trees(member.trial)
            is_boosted = isinstance(entry, GradientBoosting)
            gains = (entry.is_network and self._blends) or (is_boosted and len(members) > 1 and more <= spare)
            if gains and len(member.fold_models(folds.rows)) == len(folds):
                member.bagged, spare = True, spare - more
        return members

    def _trees(self, trial: Trial) -> float:
        """How many trees one of its models has."""
        size = self._search.size
        return sum(trial.rounds) / len(self._folds) * (size.classes if size.classes > 2 else size.targets)

    def choice(self) -> Choice:
        """What to publish: the blend if it is better than the best model alone, or else that model."""
        if not self._finished:  # the final fit fails as its folds did, with the cause
            return Choice(self._search.trials[0].candidate, deadline=math.inf)
        alone = self._best_alone()
        members = self._in_time(self._blend) if self._blends else []
        winner = self._blended(members) if members else alone
        if not self._insists and (len(members) < 2 or not self._beats(winner, alone)):
            members = self._members(Blend({self._finished.index(alone): 1}, 0))
            winner = self._blended(members) if members[0].bagged else alone
        # The search may have overrun, and the final fits still need the time that was kept back for them.
        needed = min(self._final_seconds(members), MAX_RESERVED_SHARE * self._seconds)
        return Choice(
            winner.candidate,
            winner.validation,
            self._tuning(winner),
            self._details(winner, members),
            deadline=max(self._monitor.deadline, time.monotonic() + needed),
            recalibration=None if winner is alone else winner.recalibration,
            costs=winner.costs,
            out_of_fold=(self._folds.rows.take(self._folds.held), winner.outputs),
            members=members,
        )

    def _in_time(self, blend: Blend) -> list[Member]:
        """The members, less the lightest of those whose final fits would end long after the deadline."""
        allowed = max(self._monitor.seconds_left, MIN_RESERVED_SHARE * self._seconds) * MARGIN
        members = self._members(blend)
        while len(members) > 1 and self._final_seconds(members) > allowed:
            self._monitor.warn_of_time()
            waiting = [member for member in members if not member.bagged] or members
            dropped = min(waiting, key=lambda member: member.weight / (self._final_seconds([member]) + 1e-9))
            if dropped is members[0]:
                dropped = members[-1]
            blend = self._blender.greedy(sorted(blend.weights.keys() - {self._finished.index(dropped.trial)}))
            members = self._members(blend)
        return members

    def _blended(self, members: list[Member]) -> Trial:
        mean = sum(member.weight * self._predictions(member.trial) for member in members)
        entry = Ensemble(**self._asked.entry.model_dump(exclude_unset=True))
        outputs: dict[str, Any] = {self._folds.task.outputs[0]: mean}
        return self._folds.measure(Candidate(entry, self._asked.preprocess), outputs)

    def _beats(self, blended: Trial, alone: Trial) -> bool:
        """Whether a blend has gained in loss, and is not behind in the metric by more than luck."""
        if self._blend.loss > self._loss_of_trial(alone) - self._blender.price(self._blend.loss):
            return False
        if blended.objective >= alone.objective:
            return True
        held, metric = self._folds.rows.take(self._folds.held), self._folds.metric

        def lead(rows: Array) -> float:
            ahead, behind = (
                metric.signed(held.target.take(rows).evaluate(take_rows(trial.outputs, rows), trial.costs))
                for trial in (alone, blended)
            )
            return ahead - behind

        margin = jackknife(lead, len(held), held.splitter.units).margin(CONFIDENCE)
        return alone.objective - blended.objective < margin

    def _tuning(self, winner: Trial) -> Any:
        """The trials along the winner's own parameters."""
        space, candidate = self.space(winner.candidate), winner.candidate
        chosen = {name: candidate.value(name) for name in space}
        family = [t for t in self._of(type(candidate.entry)) if t.candidate.changed(chosen) == candidate]
        return self._search.report(family, winner, space) if space and len(family) > 1 else None

    def _details(self, winner: Trial, members: list[Member]) -> dict[str, Any]:
        families: dict[str, list[Trial]] = {}
        for trial in self._search.trials:
            if trial.validation or trial.error:
                families.setdefault(trial.candidate.entry.name, []).append(trial)
        name, metric = winner.candidate.entry.name, self._folds.metric
        others = sorted(
            (best_of(trials) for each, trials in families.items() if each != name),
            key=lambda trial: -trial.objective,
        )
        details: dict[str, Any] = {
            "leaderboard": [
                leaderboard_row(trial, metric, len(families.get(trial.candidate.entry.name, [trial])))
                for trial in (winner, *others)
            ],
            "skipped": [describe(candidate) for candidate in self._skipped],
        }
        if isinstance(winner.candidate.entry, Ensemble):
            details["members"] = [
                describe(member.trial.candidate)
                | {"weight": member.weight, metric.name: (member.trial.validation or {})[metric.name]}
                for member in members
            ]
        return details


def describe(candidate: Candidate) -> dict[str, Any]:
    """A candidate as the fields of `/train` that ask for it."""
    fields = {"algorithm": candidate.entry.name, "params": candidate.entry.model_dump(exclude_defaults=True)}
    steps = candidate.preprocess.model_dump(exclude_defaults=True)
    return fields | {"preprocess": steps} if steps else fields


def leaderboard_row(trial: Trial, metric: Metric, trials: int) -> Scores:
    figure = trial.validation and trial.validation[metric.name]
    return describe(trial.candidate) | {metric.name: figure, "trials": trials}
