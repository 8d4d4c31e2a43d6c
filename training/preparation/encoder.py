"""Gets a job its pretrained encoder, and encodes its rows before any fit needs them."""

import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np

from modelkiln.models.artifact.signature import Signature
from modelkiln.models.catalog.networks import FineTune
from modelkiln.models.common.errors import quote
from modelkiln.models.common.types import Array
from modelkiln.models.pretrained.listing import PATCH, TOKENIZER, EncoderEntry
from modelkiln.models.pretrained.store import ENCODING, EncoderUnavailable
from modelkiln.models.pretrained.tokens import MARKS, Tokenizer
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.pretrained.embedder import Embedder, encoded_cells, values_of
from modelkiln.training.pretrained.loading import load_network

MAX_UNASKED_SECONDS = 600
TIME_LIMIT_SHARE = 0.5  # the most of a `time_limit` that `auto` spends on encoding
SAMPLE_ROWS, SAMPLE_CHARACTERS = 500, 500
CHARACTERS_PER_TOKEN = 4
MIN_ENGLISH_SHARE = 0.6  # of the words, that an English vocabulary has whole
_WORD = re.compile(r"[^\W\d_]{2,}")


def open_encoder(spec: JobSpec, split: Split, monitor: Monitor) -> Embedder | None:
    """The encoder that the request names, or the one that `auto` is to try.

    `auto` goes on without one, and says so, if its weights cannot be had or the time would not do.
    """
    if not spec.plan.encoders or spec.recipe.algorithm == FineTune.name:  # it opens its own, to train
        return None
    named = spec.recipe.preprocess.encoder_name
    try:
        with _extra_time(spec, monitor):
            entry = _best_suited(spec, split, monitor)
            if not (named or _is_affordable(entry, spec, split, monitor)):
                return None
            return Embedder(
                load_network(spec.encoders, entry, monitor.progress), split.signature, spec.threads
            )
    except EncoderUnavailable as error:
        if named:
            raise
        monitor.warn(error.code, f"{error.detail} `auto` went on without it.")
        return None


def encode_split(embedder: Embedder, split: Split, spec: JobSpec, monitor: Monitor) -> None:
    """Encode all the rows that the job will need, and free the encoder's session."""
    unlabelled = split.unlabelled if spec.recipe.entry().feature_spec.unlabelled_rows else None
    encode_rows(embedder, split.signature, [split.train, split.test, unlabelled], spec, monitor)
    embedder.release()


def encode_rows(
    embedder: Embedder, signature: Signature, parts: Sequence[Rows | None], spec: JobSpec, monitor: Monitor
) -> None:
    """Encode the pictures or texts of these rows, with progress. The embedder keeps the results."""
    pieces = [values_of(rows.inputs, cell) for rows in parts if rows for cell in encoded_cells(signature)]
    total, done = sum(map(len, pieces)), 0

    def report(fraction: float) -> None:
        monitor.progress((done + fraction * len(values)) / total, ENCODING)

    with _extra_time(spec, monitor):
        for values in pieces:
            embedder.embed(values, report)
            done += len(values)


def _extra_time(spec: JobSpec, monitor: Monitor) -> contextlib.AbstractContextManager[None]:
    """Stop the clock for fetching or encoding, unless `auto` has a `time_limit`: it plans those into it."""
    is_planned = spec.recipe.is_automatic and spec.recipe.time_limit
    return contextlib.nullcontext() if is_planned else monitor.clock_stopped()


def _best_suited(spec: JobSpec, split: Split, monitor: Monitor) -> EncoderEntry:
    """The first of the plan's encoders or, for text that is not English, the first multilingual one."""
    entries = [entry for entry in spec.encoders.entries if entry.name in spec.plan.encoders]
    if not entries:
        raise EncoderUnavailable(spec.plan.encoders[0], "it is not on the worker's list")
    first, multilingual = entries[0], next((entry for entry in entries if entry.multilingual), None)
    if first.takes == "pictures" or multilingual in (None, first):
        return first
    definition = spec.encoders.file(first, TOKENIZER, monitor.progress).read_text("utf-8")
    tokenizer = Tokenizer(definition, first.max_tokens)
    texts = np.concatenate(_sample_texts(split))
    words = [word for text in texts for word in _WORD.findall(text[:SAMPLE_CHARACTERS])]
    is_english = sum(map(tokenizer.knows, words)) >= MIN_ENGLISH_SHARE * len(words)
    return first if is_english or not multilingual else multilingual


def _sample_texts(split: Split) -> list[Array]:
    sample = split.train.evenly_spaced(SAMPLE_ROWS).inputs
    return [values_of(sample, cell) for cell in encoded_cells(split.signature)]


def _is_affordable(entry: EncoderEntry, spec: JobSpec, split: Split, monitor: Monitor) -> bool:
    """Whether `auto` has the time to encode all rows, by estimate. If not, the user is told."""
    if split.signature.image:
        tokens = float((entry.side // PATCH) ** 2)
    else:
        lengths = (np.array([len(text) for text in texts]) for texts in _sample_texts(split))
        tokens = sum(
            (MARKS + each / CHARACTERS_PER_TOKEN).clip(max=entry.max_tokens).mean() for each in lengths
        )
    seconds, limit = (
        len(split.full_target) * tokens * entry.token_seconds / spec.threads,
        spec.recipe.time_limit,
    )
    if seconds <= (TIME_LIMIT_SHARE * limit if limit else MAX_UNASKED_SECONDS):
        return True
    monitor.warn(
        "encoder_skipped",
        f"`auto` did not try the encoder {quote(entry.name)}, which would take about {math.ceil(seconds):,} "
        "seconds over these rows. To use it, name it as `preprocess.encoder`, or give a `time_limit` of "
        "twice that.",
    )
    return False
