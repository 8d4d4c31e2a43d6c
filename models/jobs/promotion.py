"""Whether a new version goes live."""

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import listing
from modelkiln.models.common.names import Reference
from modelkiln.models.common.types import Operation
from modelkiln.models.jobs.job import Comparison, Promotion
from modelkiln.models.jobs.recipe import Promote
from modelkiln.models.jobs.task import make_task

MIN_COMPARED_ROWS = 30
MIN_SHARE_OF_ROWS = 0.25
WIDER_TYPES = {"boolean": "number", "category": "text"}
Z_999 = 3.1  # standard errors: chance stays below this 999 times in 1,000


def decide_promotion(
    mode: Promote,
    reference: Reference,
    new: Manifest,
    live: tuple[int, Manifest] | None,
    comparison: Comparison | None,
) -> Promotion:
    """Whether a version goes live under this `promote`, and why. `live` has the live version's number."""
    promoted, reason = _decide(mode, new, live, comparison)
    if not promoted:
        reason += (
            f" Callers can name it as {reference.model}:{reference.version}. To promote it anyway, "
            f'PUT {{"version": {reference.version}}} to /models/{reference.model}/aliases/live.'
        )
    return Promotion(promoted=promoted, reason=reason, comparison=comparison)


def _decide(
    mode: Promote, new: Manifest, live: tuple[int, Manifest] | None, comparison: Comparison | None
) -> tuple[bool, str]:
    if mode == "never":
        return False, "`promote` is never."
    if live is None:
        return True, "No version was live."
    if mode == "always":
        return True, "`promote` is always."
    if difference := what_would_break(new, live[1]):
        return False, f"It would break callers of the live version: {difference}."
    if mode == "if_compatible":
        return True, "It takes the same inputs as the version that was live."
    if mode == "unless_worse":
        is_current = comparison and comparison.live_version == live[0]
        return _unless_worse(new, live[1], comparison if is_current else None)
    if comparison is None and not new.metrics.baseline:
        return False, "It has no test rows with a target, on which to compare it with the live version."
    if comparison is None or comparison.live_version != live[0]:
        return False, "`live` moved in the meantime, so it was not compared with the version there now."
    return comparison.better, _describe(comparison)


def _unless_worse(new: Manifest, live: Manifest, comparison: Comparison | None) -> tuple[bool, str]:
    if _lost_its_skill(new, live):
        reason = "It is not clearly better than its baseline, and the live version was better than its own."
        return False, reason
    if new.series and new.latest_time < live.latest_time:
        return False, "Its series end before those of the live version. Was the data cut off?"
    if comparison and comparison.worse:
        return False, f"It is worse by more than luck. {_describe(comparison)}"
    compared = comparison.rows if comparison and not comparison.lacking else 0
    if compared < MIN_COMPARED_ROWS and 0 < new.learned_rows < MIN_SHARE_OF_ROWS * live.learned_rows:
        return False, (
            f"It learned from {new.learned_rows:,} rows and the live version from {live.learned_rows:,}, and "
            "too few rows are new to both to compare them. Was the data cut off?"
        )
    reason = "It is compatible with the version that was live, and not evidently worse."
    return True, f"{reason} {_describe(comparison)}" if comparison and comparison.rows else reason


def _lost_its_skill(new: Manifest, live: Manifest) -> bool:
    """Whether the live version beat its baseline, and the new one does not clearly beat its own."""
    ours, theirs = (each.task and make_task(each.task).skill(each.metrics) for each in (new, live))
    if not (ours and theirs and theirs.beats_baseline):
        return False
    # Shuffled labels beat the baseline once in 20 tries, but only just, and far below the live version.
    marginal = ours.value < Z_999 * ours.standard_error and ours.value < theirs.value / 2
    return marginal or not ours.beats_baseline


def _describe(comparison: Comparison) -> str:
    live = f"version {comparison.live_version}"
    if not comparison.rows:
        return (
            f"The live {live} was trained on all of its test rows, so no fair comparison exists. "
            "A `test_dataset` of other rows allows one."
        )
    if comparison.new is None or comparison.live is None:
        return f"`{comparison.metric}` is undefined on the {comparison.rows} rows that both can be tested on."
    rows = f"the same {comparison.rows} test rows"
    if comparison.lacking:
        rows = f"its own test rows, which had values for {listing(comparison.lacking)}"
    return (
        f"Its `{comparison.metric}` is {comparison.new:.6g}, {'' if comparison.better else 'no '}better than "
        f"the {comparison.live:.6g} of {live} on {rows}."
    )


def what_would_break(new: Manifest, live: Manifest) -> str | None:
    """Why the new version is not compatible with the live one, if it is not."""
    if (new.imported and new.imported.interface()) != (live.imported and live.imported.interface()):
        return "its graph's inputs or outputs have other names, types or shapes"
    # An import knows its target, and a foreign regression its task, only from a `reference`.
    imported = not (new.lineage and live.lineage)
    if new.task != live.task and not (imported and None in (new.task, live.task)):
        return f"its task is {new.task}, not {live.task}"
    # `auto` promises predictions, whatever else its winner does.
    automatic = live.lineage and live.lineage.request.get("algorithm") == "auto"
    promised: list[Operation] = ["predict"] if automatic else live.operations
    if lost := [operation for operation in promised if operation not in new.operations]:
        return f"it cannot {' or '.join(lost)}"
    if new.target_names != live.target_names and not (
        imported and [] in (new.target_names, live.target_names)
    ):
        return f"its target is {new.targets or new.target!r}, not {live.targets or live.target!r}"
    if repr(new.classes) != repr(live.classes):  # unlike ==, this tells True from 1
        return f"its classes are {listing(new.classes or ())}, not {listing(live.classes or ())}"
    if new.series and live.series and (change := new.series.breaking_change(live.series)):
        return change
    if imported and _takes_same_columns(new, live):
        return None
    return new.signature.kind.breaking_change(live.signature.kind)


def _takes_same_columns(new: Manifest, live: Manifest) -> bool:
    """Whether two versions' columns differ by no more than a `reference` tells of an import's.

    It respells LightGBM's names, gives names where there were none, and narrows the types.
    """
    by_position = new.signature.unnamed and live.signature.unnamed and not (new.profile and live.profile)

    if not new.signature.inputs:
        return False

    def columns(manifest: Manifest) -> list[tuple[str, str]]:
        return [
            ("" if by_position else each.name.replace("_", " "), WIDER_TYPES.get(each.type, each.type))
            for each in manifest.signature.inputs
        ]

    return columns(new) == columns(live)
