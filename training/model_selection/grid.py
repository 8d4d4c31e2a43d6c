"""`tune`: every combination of a grid, by cross-validation on the training rows."""

from modelkiln.models.catalog.base import Grid
from modelkiln.models.common.errors import Invalid
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.training.model_selection.budget import Choice, Search, best_of
from modelkiln.training.model_selection.standings import best_combinations


def tune(asked: Candidate, grid: Grid | None, search: Search) -> Choice:
    """The best combination of the grid or, without one, of the algorithm's space less what `params` sets."""
    if not len(search.folds):
        raise Invalid(
            "`tune` finds no rows to validate on. It needs a class with two training rows, or with two "
            "groups under `group_by`, and under `order_by` two classes before the latest rows."
        )
    own_space, fixed = asked.entry.search_space(search.size), asked.entry.model_fields_set
    space = grid or {name: values for name, values in own_space.items() if name not in fixed}
    candidates = asked.combinations(space)
    if not grid:  # the likeliest first, for they win ties, and the time may not reach the others
        candidates.sort(key=lambda candidate: _steps_from_the_middle(candidate, space))
    search.announce(candidates)
    for done, candidate in enumerate(candidates):
        search.monitor.progress(done / len(candidates), "tuning")
        if search.attempt(candidate):  # once the time is up, the later ones may still come from other workers
            search.monitor.show(best_combinations(search.trials, search.folds.metric))
    best = best_of(search.trials)
    if best.error:
        raise best.error
    if not best.validation:
        return Choice(best.candidate)
    return Choice(best.candidate, best.validation, search.report(search.trials, best, space))


def _steps_from_the_middle(candidate: Candidate, space: Grid) -> float:
    return sum(
        abs(values.index(candidate.value(name)) - (len(values) - 1) / 2) for name, values in space.items()
    )
