"""Keeps cells of the training data out of the answers that a model gives to a `predict` key.

Samples and reconstructions are in the data's own terms, so they can hold a rare category, a column's exact
extreme, or the one row of a class.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from modelkiln.models.artifact.census import MIN_ROWS
from modelkiln.models.artifact.manifest import LABEL, NOISE, RECONSTRUCTION, SAMPLE, Manifest, restored
from modelkiln.models.artifact.signature import NUMBERS, STRINGS
from modelkiln.models.common.errors import Forbidden, Notice, listing, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.monitoring.input_warnings import InputChecker
from modelkiln.service.inference.answers import Result
from modelkiln.service.inference.decoding import DecodedRequest
from modelkiln.service.inference.disclosure import Disclosure
from modelkiln.service.inference.scorer import Scorer

PROBE_ROWS, PROBE_NOISE = 256, 1e12
MOST_EXCESS_COPIES = 0.25  # as for the job's warning `copies_training_rows`


class _Known(NamedTuple):
    disclosure: Disclosure
    extremes: Array | None
    """(2, numbers): the training values to which a generator of tables clips its samples."""


_known: WeakKeyDictionary[Scorer, _Known] = WeakKeyDictionary()


def _about(scorer: Scorer) -> _Known:
    if scorer not in _known:
        _known[scorer] = _Known(Disclosure(scorer.manifest), _find_extremes(scorer))
    return _known[scorer]


def _find_extremes(scorer: Scorer) -> Array | None:
    """They are in the graph alone, and huge noise drives its samples against them."""
    manifest, output = scorer.manifest, restored(SAMPLE, NUMBERS)
    if not (manifest.sampler and manifest.signature.numbers):
        return None
    noise = np.random.default_rng(0).standard_normal((PROBE_ROWS, manifest.sampler.noise), np.float32)
    batch: Batch = {NOISE: noise * np.float32(PROBE_NOISE)}
    if shares := manifest.sampler.class_shares:
        batch[LABEL] = np.arange(PROBE_ROWS) % len(shares)
    samples = scorer.score([DecodedRequest(batch)], [output])[0][output]
    return np.array([np.fmin.reduce(samples), np.fmax.reduce(samples)])


def _refusal(cause: str) -> Forbidden:
    return Forbidden(f"{cause}. This needs a key of the scope `train`.", code="wrong_scope")


def screen_request(scorer: Scorer, work: DecodedRequest) -> None:
    """Refuse work that would give back training rows, and keep small classes out of a draw of samples."""
    if not (work.reconstruct or NOISE in work.batch):
        return
    manifest, disclosure = scorer.manifest, _about(scorer).disclosure
    if disclosure.has_few_rows:
        raise _refusal(f"The model learned from fewer than {MIN_ROWS} rows, and would give them back")
    if work.reconstruct:
        return
    copied, by_chance = (manifest.details.get(name) or 0 for name in ("copied", "copied_by_chance"))
    if copied > by_chance + MOST_EXCESS_COPIES:
        raise _refusal("Many of this model's samples are near copies of its training rows")
    rare = np.array(disclosure.rare_classes, bool)
    if LABEL not in work.batch or not (again := rare[work.batch[LABEL]]).any():
        return
    assert manifest.classes is not None
    assert manifest.sampler is not None
    if work.label_given or rare.all():
        label = quote(manifest.classes[work.batch[LABEL][0]])
        raise _refusal(
            f"The class {label} has fewer than {MIN_ROWS} training rows, which its samples would show"
        )
    shares = np.where(rare, 0, np.array(manifest.sampler.class_shares))
    rng = np.random.default_rng(work.seed)
    work.batch[LABEL][again] = rng.choice(len(shares), again.sum(), p=shares / shares.sum())


def screen_result(scorer: Scorer, result: Result) -> Result:
    """The result as a `predict` key may see it."""
    work, signature = result.work, result.manifest.signature
    if not signature.inputs:
        return result
    if work.warnings and any(warning.code == "out_of_range" for warning in work.warnings):
        work.warnings = [*work.skipped, *InputChecker(signature, quotes_ranges=False).check(work.batch)]
    if not (work.reconstruct or NOISE in work.batch):
        return result
    known, outputs, blanked = _about(scorer), dict(result.outputs), list[str]()
    numbers, strings = (
        restored(RECONSTRUCTION if work.reconstruct else SAMPLE, p) for p in (NUMBERS, STRINGS)
    )
    if numbers in outputs:
        values = outputs[numbers]
        if known.extremes is not None:
            values = _without_extremes(values, known.extremes, result.manifest)
        sparse = [column.name in known.disclosure.sparse for column in signature.numbers]
        outputs[numbers] = np.where(sparse, np.nan, values)
        blanked += [column.name for column in signature.numbers if column.name in known.disclosure.sparse]
    if strings in outputs:
        outputs[strings] = values = outputs[strings].copy()
        for position, column in enumerate(signature.strings):
            common = known.disclosure.common.get(column.name, frozenset())
            rare = np.array([bool(value) and value not in common for value in values[:, position].tolist()])
            if work.reconstruct:  # the caller's own cell tells them nothing
                rare &= values[:, position] != work.batch[STRINGS][:, position]
            if rare.any():
                values[rare, position] = ""
                blanked.append(column.name)
    if blanked:
        message = (
            f"Values of {listing(blanked)} that few training rows hold were left blank. A key of the scope "
            "`train` gets them."
        )
        work.warnings = [*(work.warnings or ()), Notice(code="values_withheld", message=message)]
    return result._replace(outputs=outputs)


def _without_extremes(samples: Array, extremes: Array, manifest: Manifest) -> Array:
    """A sample that was clipped to a column's least or greatest cell moves out to the rounded bound."""
    columns = manifest.signature.numbers
    bounds = np.array([column.range or ends for column, ends in zip(columns, extremes.T, strict=True)]).T
    bounds = np.where(extremes == extremes.round(), bounds.round(), bounds)
    varies = extremes[0] != extremes[1]
    for extreme, bound in zip(extremes, bounds, strict=True):
        samples = np.where((samples == extreme) & varies, bound, samples)
    return samples
