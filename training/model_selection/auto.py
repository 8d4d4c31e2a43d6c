"""`auto`: validates a portfolio of candidates in rounds, and chooses one of them or a weighted mean.

What a round tries follows from the results so far, so the choice depends on the clock only with a warning.
"""

import math
from collections.abc import Iterator

import numpy as np

from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.catalog.kernels import KernelMethod
from modelkiln.models.catalog.networks import Mlp
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.jobs.recipe import AUTO_SECONDS, Candidate
from modelkiln.training.model_selection.budget import Choice, Search
from modelkiln.training.model_selection.cross_validation import Trial
from modelkiln.training.model_selection.portfolio import ENCODED, LOGGED, PLAIN, Portfolio
from modelkiln.training.model_selection.standings import LINEAR, Standings, leaderboard_row

MIN_REFINED_ROWS = 30  # on fewer, a further trial that wins does so by luck
MIN_VARIED_ROWS = 300  # and likewise further boosted models
QUICK_KERNEL_ROWS = 5000  # on more, a kernel method is tried only if the smooth models do well
CURVED = 0.93  # trees' loss, as a share of the linear model's, below which interactions matter
IN_REACH = 1.1  # a loss within this of the best model's is worth tuning
VARIATIONS = 4  # in a round


def choose_algorithm(portfolio: Portfolio, search: Search, *, images: bool, seconds: float) -> Choice:
    """The best model that the time allows. `images` is whether a convolution can take the rows."""
    if not len(search.folds):
        linear = portfolio.linear()
        details = {"leaderboard": [leaderboard_row(Trial(linear), search.folds.metric, 0)], "skipped": []}
        return Choice(linear, details=details, deadline=math.inf)
    standings = Standings(portfolio.asked, search, seconds, blends=not images)
    standings.run([portfolio.linear()], always=True)
    if standings.is_settled:
        return standings.choice()
    if images:
        standings.run([portfolio.convolution()])
        return standings.choice()
    # However short the time or busy the machine, a table gets one model that is not linear.
    shapes = [*portfolio.linear_shapes(), portfolio.quick_boosting(ENCODED)]
    standings.run([portfolio.quick_boosting()], always=True, beside=shapes)
    for candidates in _Rounds(portfolio, standings, seconds):
        if not standings.run(candidates) or standings.is_settled:
            break
    return standings.choice()


class _Rounds:
    """The candidates of each round, the most promising first. Each is made once the last has been run."""

    def __init__(self, portfolio: Portfolio, standings: Standings, seconds: float) -> None:
        self._portfolio, self._standings = portfolio, standings
        # The rounds without a gain that end the search: one in the default time, and four in ten times that.
        self._patience = max(1, round(1 + math.log2(seconds / AUTO_SECONDS)))

    def __iter__(self) -> Iterator[list[Candidate]]:
        portfolio, standings, rows = self._portfolio, self._standings, self._portfolio.size.rows
        smooth, encoded = standings.best_shape(*LINEAR), standings.best_shape(GradientBoosting) & ENCODED
        logged = LOGGED if standings.shape_is_in_reach(LOGGED, IN_REACH, *LINEAR) else PLAIN
        curved = standings.loss_of(GradientBoosting) < CURVED * standings.loss_of(*LINEAR)
        first = portfolio.deep_boosting if curved else portfolio.additive_boosting
        kernel, kernel_is_quick = portfolio.kernel(smooth), rows <= QUICK_KERNEL_ROWS
        yield [first(encoded | (logged & smooth)), *self._neighbours(), *(kernel if kernel_is_quick else [])]

        if standings.linear_model_suffices:
            while neighbours := self._neighbours():
                yield neighbours
            return
        networks = [portfolio.network(smooth), portfolio.wavy_network(smooth)]
        if curved and networks[1]:
            networks.reverse()
        if rows >= MIN_VARIED_ROWS:
            # The scale of the target that is behind gets a model too, since it errs on other rows.
            ahead = standings.best_shape(GradientBoosting) & logged
            yield [
                portfolio.random_boosting(encoded | ahead),
                *networks[0],
                first(encoded | (logged - smooth)),
                portfolio.shallow_boosting(encoded | (logged - ahead)),
                *self._neighbours(),
            ]
        may_pay = rows >= MIN_VARIED_ROWS or standings.is_in_reach(KernelMethod, IN_REACH)
        yield [
            *networks[1],
            *(portfolio.learned_kernel(smooth) if may_pay else []),
            *(portfolio.forest(encoded) if rows >= MIN_VARIED_ROWS else []),
            *(kernel if standings.loss_of(Mlp) <= IN_REACH * standings.loss_of(Algorithm) else []),
            *self._neighbours(),
        ]

        rng, idle = np.random.default_rng(standings.seed), 0
        while idle < self._patience:
            before, boosted = standings.blend_loss, standings.members_of(GradientBoosting)[:2]
            if rows < MIN_VARIED_ROWS:
                boosted = []
            varied = [
                portfolio.variation(boosted[i % len(boosted)].candidate, rng)
                for i in range(VARIATIONS if boosted else 0)
            ]
            yield [*varied, *self._neighbours()]
            idle = 0 if standings.has_gained_on(before) else idle + 1

    def _neighbours(self) -> list[Candidate]:
        """The untried steps along each parameter, from the best linear model and the best kernel method."""
        standings, found = self._standings, []
        rows = self._portfolio.size.rows
        if rows < MIN_REFINED_ROWS:
            return []
        reach = IN_REACH if rows >= MIN_VARIED_ROWS else math.inf  # on few rows a trial costs next to nothing
        families: list[tuple[type[Algorithm], ...]] = [LINEAR, (KernelMethod,)]
        for kinds in families:
            if not any(standings.is_in_reach(kind, reach) for kind in kinds):
                continue
            best = standings.best(*kinds).candidate
            for name, values in standings.space(best).items():
                now = best.value(name)
                # A default that is not in the list, or is left to the data, lies about its middle.
                place = values.index(now) if now in values else (len(values) - 1) / 2
                steps = [math.ceil(place) - 1, math.floor(place) + 1]
                if name == "ridge" and not now:  # the next ones would be too slight to matter
                    steps = [values.index(1)]
                found += [best.changed({name: values[i]}) for i in steps if 0 <= i < len(values)]
        return standings.untried(found)
