"""Runs the rounds of `auto` within its time, and keeps back what publishing the best blend will take."""

import math
from collections.abc import Sequence

from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.common.errors import Invalid
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.training.fitting.log_target import TRIAL_ROWS
from modelkiln.training.model_selection.blending import Blend
from modelkiln.training.model_selection.budget import MARGIN, Search
from modelkiln.training.model_selection.cross_validation import Attempt
from modelkiln.training.model_selection.members import Member
from modelkiln.training.model_selection.standings import Standings, best_of_each_algorithm

MIN_RESERVED_SHARE, MAX_RESERVED_SHARE = 0.1, 0.7  # of the time, for what follows the search
TRIAL_SHARE = 0.7  # of the time that is left, for one candidate
UNSTOPPABLE_SHARE, SHORT_SECONDS = 0.2, 3  # of all the cores' time, for a fit that cannot stop early
MAX_TREES = 3000  # ONNX Runtime takes about a millisecond to send one row through them
TREE_SECONDS = 5e-8  # for each of many rows, as the published graph is measured on them all


class Schedule:
    """Decides which candidates there is time for, and how the members of a blend are fitted."""

    def __init__(self, search: Search, standings: Standings, seconds: float, *, blends: bool) -> None:
        """`seconds` is the job's time limit, and `blends` whether an ensemble may be published."""
        self.search, self.standings, self.seconds, self.blends = search, standings, seconds, blends
        self.skipped: list[Candidate] = []
        self._seconds_at_start = search.monitor.seconds_left

    def run(self, candidates: Sequence[Candidate] = (), *, always: Candidate | None = None) -> bool:
        """Try those that are new and affordable, and return whether there was time for any.

        `always` finishes whatever the time.
        """
        search, deadline, attempts = self.search, self._deadline(), []
        seen = [*self.skipped, *(trial.candidate for trial in search.trials)]
        for candidate in [always, *candidates] if always else candidates:
            if candidate in seen:
                continue
            seen.append(candidate)
            if search.trials and not self._is_affordable(candidate.entry):
                self.skipped.append(candidate)
            elif candidate is always:
                attempts.append(Attempt(candidate))
            else:
                # A fit that can stop early is worth beginning with half of the time that it wants.
                needed = search.trial_seconds(candidate) / (2 if _stops_early(candidate.entry) else 1)
                attempts.append(Attempt(candidate, deadline, needed, TRIAL_SHARE))
        if not attempts:
            return True
        names = dict.fromkeys(attempt.candidate.entry.name for attempt in attempts)
        spent = 1 - min(search.monitor.seconds_left / self.seconds, 1)
        search.monitor.progress(spent, f"trying {', '.join(names)}")
        trials = search.run(attempts)
        self.standings.add(trials)
        search.monitor.show(best_of_each_algorithm(search.trials, search.folds.metric))
        return any(trial.validation or trial.error for trial in trials)

    def _is_affordable(self, entry: Algorithm) -> bool:
        """Whether its trial and its final fit have enough memory and time, by the catalog's estimates."""
        search = self.search
        size, core_seconds = search.size_for(entry, search.size), self.seconds * search.threads
        try:
            entry.check(size)
        except Invalid:
            return False
        if entry.memory(size) > search.memory:
            return False
        if entry.is_network:
            return True
        trial = len(search.folds) * search.estimate(entry, search.fold_size)
        if _stops_early(entry):
            return trial <= max(core_seconds, SHORT_SECONDS)
        final = search.final_fits * search.estimate(entry, search.size)
        return max(trial, final) <= max(UNSTOPPABLE_SHARE * core_seconds, SHORT_SECONDS)

    def _deadline(self) -> float:
        """When the search has to end, so that the present blend is fitted and measured in time."""
        search, whole = self.search, self._seconds_at_start
        if whole == math.inf:
            return math.inf
        members = self.members(self.standings.blend)
        measuring = TREE_SECONDS * search.size.rows * sum(map(self._trees, members)) / search.threads
        needed = self.final_seconds(members) + measuring
        return search.monitor.deadline - min(
            max(needed, MIN_RESERVED_SHARE * whole), MAX_RESERVED_SHARE * whole
        )

    def final_seconds(self, members: list[Member]) -> float:
        """How long the fits outside the folds will take, with a refit if there is one."""
        search, total = self.search, 0.0
        for member in members:
            fits = search.final_fits if member.refitted else search.final_fits - 1
            growth = search.growth(member.trial.candidate.entry) * member.more_rounds(search.size.rows)
            if member.trial.candidate.preprocess.log_target:  # a further fit finds the factor back
                growth += min(TRIAL_ROWS / search.fold_size.rows, 1)
            total += fits * member.trial.seconds * growth
            if member.bagged and member.trial.awaits_models:
                total += len(search.folds) * member.trial.seconds
        return MARGIN * total / math.sqrt(search.threads)  # neither few fits nor one keep all cores busy

    def members(self, blend: Blend) -> list[Member]:
        """The blend's members. Networks and the smaller boosted models keep their folds' models."""
        folds, weights = self.search.folds, self.standings.weights(blend)
        members = [Member(trial, weight, folds.fold_sizes) for trial, weight in weights.items()]
        for member in sorted(filter(self._folds_serve, members), key=self._trees):
            entry = member.trial.candidate.entry
            if entry.is_network:
                member.bagged, member.refitted = True, False
            elif isinstance(entry, GradientBoosting) and len(members) > 1:
                member.bagged = sum(map(self._trees, members)) + len(folds) * self._trees(member) <= MAX_TREES
        return members

    def members_in_time(self) -> list[Member]:
        """The members of the best blend whose final fits do not end long after the deadline."""
        monitor, standings = self.search.monitor, self.standings
        allowed = max(monitor.seconds_left, MIN_RESERVED_SHARE * self.seconds)
        members = self.members(standings.blend)
        while len(members) > 1 and self.final_seconds(members) > allowed:
            monitor.warn_of_time()
            if spared := next(filter(self._can_do_without_refit, reversed(members)), None):
                spared.bagged, spared.refitted = True, False
                continue
            dearest = max(members[1:], key=lambda member: self.final_seconds([member]) / member.weight)
            if not self.final_seconds([dearest]):
                break
            members = self.members(
                standings.blend_of([each.trial for each in members if each is not dearest])
            )
        return members

    def _can_do_without_refit(self, member: Member) -> bool:
        """Whether it is boosted, and its folds' models together have learned from all the rows."""
        is_boosted = isinstance(member.trial.candidate.entry, GradientBoosting)
        has_models = member.bagged or not member.trial.awaits_models
        return is_boosted and member.refitted and has_models and self._folds_serve(member)

    def _folds_serve(self, member: Member) -> bool:
        folds = self.search.folds
        is_sample = len(folds.rows) < self.search.size.rows
        has_models = bool(member.trial.models) or member.trial.awaits_models
        return self.blends and not is_sample and has_models and folds.are_complete

    def _trees(self, member: Member) -> float:
        """About how many boosted trees the member's models have."""
        size, folds = self.search.size, len(self.search.folds)
        of_one = sum(member.trial.rounds) / folds * (size.classes if size.classes > 2 else size.targets)
        return of_one * ((folds if member.bagged else 0) + (1 if member.refitted else 0))


def _stops_early(entry: Algorithm) -> bool:
    return entry.is_network or isinstance(entry, GradientBoosting)
