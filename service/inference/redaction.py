"""Keeps cells of the training data out of the answers that a model gives to a `predict` key.

Samples and reconstructions are in the data's own terms, so they can hold a rare category, a column's exact
extreme, or the one row of a class.
"""

from weakref import WeakKeyDictionary

import numpy as np

from modelkiln.models.artifact.census import MIN_ROWS
from modelkiln.models.artifact.manifest import LABEL, NOISE, RECONSTRUCTION, SAMPLE, Manifest, restored
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Input
from modelkiln.models.common.errors import Forbidden, Notice, listing, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.outputs import Result
from modelkiln.models.inference.scorer import Scorer
from modelkiln.service.inference.disclosure import Disclosure

PROBE_ROWS, PROBE_NOISE = 256, 1e12
MAX_EXCESS_COPIES = 0.25  # as for the job's warning `copies_training_rows`


_secrets: WeakKeyDictionary[Scorer, tuple[Disclosure, Array | None]] = WeakKeyDictionary()


def _secrets_of(scorer: Scorer) -> tuple[Disclosure, Array | None]:
    """What a model may show, and the extremes of its samples. They are found once for each loaded model."""
    if scorer not in _secrets:
        _secrets[scorer] = Disclosure(scorer.manifest), _find_extremes(scorer)
    return _secrets[scorer]


def _find_extremes(scorer: Scorer) -> Array | None:
    """The training values, (2, numbers), to which a graph clips its samples. Huge noise reaches them."""
    manifest = scorer.manifest
    if not (manifest.sampler and manifest.sampler.clips and manifest.signature.numbers):
        return None
    noise = np.random.default_rng(0).standard_normal((PROBE_ROWS, manifest.sampler.noise), np.float32)
    batch: Batch = {NOISE: noise * np.float32(PROBE_NOISE)}
    if shares := manifest.sampler.class_shares:
        batch[LABEL] = np.arange(PROBE_ROWS) % len(shares)
    request = DecodedRequest(batch)
    samples = scorer.run([request], scorer.output_set("sample", request))[0][restored(SAMPLE, NUMBERS)]
    return np.array([np.fmin.reduce(samples), np.fmax.reduce(samples)])


def _forbidden(cause: str) -> Forbidden:
    return Forbidden(f"{cause}. This needs a key of the scope `train`.", code="wrong_scope")


def restrict_request(scorer: Scorer, request: DecodedRequest) -> None:
    """Refuse a request that would give back training rows, and keep rare classes out of its samples."""
    request.restricted = True
    if request.forecast and request.forecast.past:
        if not request.forecast.charted:
            raise _forbidden("`past` gives the last rows of the training data")
        request.forecast.past = 0
    if not _restored_output(request):
        return
    manifest = scorer.manifest
    disclosure, _ = _secrets_of(scorer)
    if disclosure.has_few_rows:
        raise _forbidden(f"The model learned from fewer than {MIN_ROWS} rows, and would give them back")
    if _restored_output(request) == RECONSTRUCTION:
        return
    copied, by_chance = (manifest.details.get(name) or 0 for name in ("copied", "copied_by_chance"))
    if copied > by_chance + MAX_EXCESS_COPIES:
        raise _forbidden("Many of this model's samples are near copies of its training rows")
    if LABEL in request.batch:
        _redraw_rare_labels(request, manifest, np.array(disclosure.rare_classes, bool))


def _redraw_rare_labels(request: DecodedRequest, manifest: Manifest, rare: Array) -> None:
    labels = request.batch[LABEL]
    redrawn = rare[labels]
    if not redrawn.any():
        return
    assert manifest.classes is not None
    assert manifest.sampler is not None
    if request.label_given or rare.all():
        label = quote(manifest.classes[labels[0]])
        raise _forbidden(
            f"The class {label} has fewer than {MIN_ROWS} training rows, which its samples would show"
        )
    shares = np.where(rare, 0, np.array(manifest.sampler.class_shares))
    rng = np.random.default_rng(request.seed)
    labels[redrawn] = rng.choice(len(shares), redrawn.sum(), p=shares / shares.sum())


def _restored_output(request: DecodedRequest) -> str | None:
    """The output of a request that is in the data's own terms, if it has one."""
    if request.seed is not None:
        return SAMPLE
    return RECONSTRUCTION if "reconstruct" in request.options else None


def redact_result(scorer: Scorer, result: Result) -> Result:
    """The result with every rare value left blank, and no sample at a column's exact extreme."""
    request, signature = result.request, result.manifest.signature
    output = _restored_output(request)
    if not output:
        return result
    disclosure, extremes = _secrets_of(scorer)
    numbers, strings = restored(output, NUMBERS), restored(output, STRINGS)
    tensors, blanked = dict(result.tensors), list[str]()
    if numbers in tensors:
        if extremes is not None:
            tensors[numbers] = _without_extremes(tensors[numbers], extremes, signature.numbers)
        sparse = [column.name in disclosure.sparse for column in signature.numbers]
        tensors[numbers] = np.where(sparse, np.nan, tensors[numbers])
        blanked += [column.name for column in signature.numbers if column.name in disclosure.sparse]
    if strings in tensors:
        tensors[strings] = tensors[strings].copy()
        for position, column in enumerate(signature.strings):
            values, common = tensors[strings][:, position], disclosure.common.get(column.name, frozenset())
            rare = np.array([bool(value) and value not in common for value in values.tolist()])
            if output == RECONSTRUCTION:  # the caller's own cell tells them nothing
                rare &= values != request.batch[STRINGS][:, position]
            if rare.any():
                values[rare] = ""
                blanked.append(column.name)
    if blanked:
        message = (
            f"Values of {listing(blanked)} that few training rows hold were left blank. A key of the scope "
            "`train` gets them."
        )
        request.warnings.append(Notice(code="values_withheld", message=message))
    return result._replace(tensors=tensors)


def _without_extremes(samples: Array, extremes: Array, columns: list[Input]) -> Array:
    """Move each sample that was clipped to a column's least or greatest cell out to the rounded bound."""
    bounds = np.array([column.range or ends for column, ends in zip(columns, extremes.T, strict=True)]).T
    bounds = np.where(extremes == extremes.round(), bounds.round(), bounds)
    varies = extremes[0] != extremes[1]
    for extreme, bound in zip(extremes, bounds, strict=True):
        samples = np.where((samples == extreme) & varies, bound, samples)
    return samples
