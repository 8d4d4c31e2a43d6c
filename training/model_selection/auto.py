"""`auto`: validates a portfolio of candidates in rounds, and chooses one of them or a weighted mean.

What a round tries follows from the results so far, so the choice depends on the clock only with a warning.
"""

import math
from collections.abc import Iterator

import numpy as np

from modelkiln.models.catalog import Ensemble
from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.catalog.kernels import KernelMethod
from modelkiln.models.catalog.networks import Mlp
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.jobs.recipe import AUTO_SECONDS, SMALL_ROWS, Candidate
from modelkiln.training.model_selection.budget import Choice, Search
from modelkiln.training.model_selection.portfolio import ENCODED, LOGGED, PLAIN, Portfolio
from modelkiln.training.model_selection.schedule import Schedule
from modelkiln.training.model_selection.standings import LINEAR, Kind, Standings
from modelkiln.training.model_selection.verdict import untested, verdict

MIN_TUNED_ROWS = 30  # on fewer, a further trial that wins does so by luck
QUICK_KERNEL_ROWS, MAX_KERNEL_ROWS = 5000, 15_000  # between them, only if a network has done well
CURVED = 0.93  # trees' loss, as a share of the linear model's, below which interactions matter
IN_REACH = 1.1  # a loss within this factor of the best is worth further trials
VARIATIONS = 4  # in a round
EMBEDDING_ROUNDS = 3
OUT_OF_REACH = 0.95  # an encoder's accuracy or R², past which no network is trained from nothing beside it


def choose_algorithm(portfolio: Portfolio, search: Search, *, images: bool, seconds: float) -> Choice:
    """The best model that the time allows. `images` is whether a convolution can take the rows."""
    if not len(search.folds):
        return untested(portfolio.linear(), search.folds.metric)
    must_blend = isinstance(portfolio.asked.entry, Ensemble)
    standings = Standings(search.folds, least_members=2 if must_blend else 1)
    schedule = Schedule(search, standings, seconds, blends=must_blend or not images)
    schedule.run(always=portfolio.linear())
    if standings.is_settled:
        return verdict(portfolio.asked, schedule)
    if portfolio.embedding and portfolio.embedding.alone:
        _search_embeddings(portfolio, schedule)
        return verdict(portfolio.asked, schedule)
    if images:
        schedule.run([portfolio.convolution()])
        return verdict(portfolio.asked, schedule)
    # However short the time or busy the machine, a table gets one model that is not linear.
    schedule.run(
        [*portfolio.linear_shapes(), *portfolio.without_encoder(), portfolio.quick_boosting(ENCODED)],
        always=portfolio.quick_boosting(),
    )
    for candidates in _rounds(portfolio, standings, seconds, search.folds.seed):
        if not schedule.run(candidates + _tuning_steps(portfolio, standings)) or standings.is_settled:
            break
    return verdict(portfolio.asked, schedule)


def _search_embeddings(portfolio: Portfolio, schedule: Schedule) -> None:
    """Tune the smooth models. No single feature of an embedding means much, so trees would be far behind."""
    standings, rivals = schedule.standings, portfolio.without_encoder()
    quick = [rival for rival in rivals if not rival.entry.is_network]
    schedule.run([*portfolio.linear_shapes(), *_tuning_steps(portfolio, standings), *quick])
    if portfolio.size.rows <= MAX_KERNEL_ROWS:
        schedule.run(portfolio.kernels(standings.best_shape(LINEAR)))
    for _ in range(EMBEDDING_ROUNDS):
        schedule.run(_tuning_steps(portfolio, standings))
    scores = (standings.best_alone().validation or {}) if standings.trials else {}
    if (scores.get("accuracy") or scores.get("r2") or 0) < OUT_OF_REACH:
        schedule.run(rivals)


def _rounds(
    portfolio: Portfolio, standings: Standings, seconds: float, seed: int
) -> Iterator[list[Candidate]]:
    """The candidates of each round, the most promising first. Each is made once the last has been run."""
    rows, linear_loss = portfolio.size.rows, standings.best_loss(LINEAR)
    smooth, encoded = standings.best_shape(LINEAR), standings.best_shape(GradientBoosting) & ENCODED
    logged = LOGGED if standings.best_loss(LINEAR, LOGGED) <= IN_REACH * linear_loss else PLAIN
    curved = standings.best_loss(GradientBoosting) < CURVED * linear_loss
    boosting = portfolio.deep_boosting if curved else portfolio.additive_boosting
    kernel = portfolio.kernels(smooth)
    yield [boosting(encoded | (logged & smooth)), *(kernel if rows <= QUICK_KERNEL_ROWS else [])]

    is_varied = rows >= SMALL_ROWS and not standings.linear_model_suffices
    rng = np.random.default_rng(seed)

    def variations() -> list[Candidate]:
        boosted = standings.members_of(GradientBoosting)[:2]
        count = VARIATIONS if boosted and is_varied else 0
        return [portfolio.variation(boosted[i % len(boosted)].candidate, rng) for i in range(count)]

    if is_varied:
        networks = portfolio.networks(smooth, wavy_first=curved)
        # The scale of the target that is behind gets a model too, since it errs on other rows.
        ahead = standings.best_shape(GradientBoosting) & logged
        yield [
            portfolio.random_boosting(encoded | ahead),
            *networks[:1],
            boosting(encoded | (logged - smooth)),
            portfolio.shallow_boosting(encoded | (logged - ahead)),
        ]
        late_kernel = kernel if rows <= MAX_KERNEL_ROWS and _is_in_reach(Mlp, standings) else []
        others = [*portfolio.learned_kernel(smooth), *portfolio.forest(encoded), *late_kernel]
        yield [*networks[1:], *variations(), *others]
    elif not standings.linear_model_suffices and _is_in_reach(KernelMethod, standings):
        yield portfolio.learned_kernel(smooth)

    # The rounds without a gain that end the search: one in the default time, and four in ten times that.
    patience = max(1, round(1 + math.log2(seconds / AUTO_SECONDS)))
    idle = 0
    while idle < patience:
        before = standings.blend.loss
        yield variations()
        idle = 0 if standings.is_gain(standings.blend.loss, before) else idle + 1


def _is_in_reach(kind: Kind, standings: Standings) -> bool:
    return bool(standings.of(kind)) and standings.best_loss(kind) <= IN_REACH * standings.best_loss(Algorithm)


def _tuning_steps(portfolio: Portfolio, standings: Standings) -> list[Candidate]:
    """The neighbours of the best linear model and of the best kernel method, where those have a chance."""
    rows, steps = portfolio.size.rows, []
    kinds: list[Kind] = [LINEAR, KernelMethod] if rows >= MIN_TUNED_ROWS else []
    for kind in kinds:
        is_cheap = rows < SMALL_ROWS or (rows <= QUICK_KERNEL_ROWS and standings.members_of(kind))
        if standings.of(kind) and (is_cheap or _is_in_reach(kind, standings)):
            steps += portfolio.neighbours(standings.best(kind).candidate)
    return steps
