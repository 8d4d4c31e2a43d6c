"""The processes of a job that scores: one cuts its data into parts, and one answers each part."""

from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from time import time

import numpy as np
import orjson

from modelkiln.models.common.outage import retry_on_outage
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.watchdog import become_background_child
from modelkiln.models.inference.decoding import make_reader
from modelkiln.models.inference.encoding import csv_table
from modelkiln.models.inference.options import ScoreOptions
from modelkiln.models.inference.parquet import write_parquet
from modelkiln.models.inference.parts import cut_into_parts, load_part, score_part
from modelkiln.models.inference.scorer_kinds import load_scorer
from modelkiln.models.live.answers import Answers
from modelkiln.models.store.records.job_parts import SCORING
from modelkiln.training.core.job_spec import OUTCOME_FILE, Ending
from modelkiln.training.worker.limits import job_error
from modelkiln.training.worker.score_spec import (
    ANSWERS_FILE,
    CSV_FILE,
    PARQUET_FILE,
    PartOutcome,
    PartSpec,
    ReadingOutcome,
    ReadingSpec,
)


def read(pipe: Connection, spec_json: str) -> None:
    """Decode a job's data, and leave its parts in the folder."""
    spec = ReadingSpec.model_validate_json(spec_json)
    pipe.send_bytes(orjson.dumps({"fraction": 0, "stage": "reading"}))
    _run(partial(_read, spec), spec.folder)


def score(pipe: Connection, spec_json: str) -> None:
    """Answer a part, and leave the answers in the folder."""
    spec = PartSpec.model_validate_json(spec_json)
    pipe.send_bytes(orjson.dumps({"fraction": 0, "stage": SCORING}))  # its part may have been waiting
    _run(partial(_score, spec), spec.folder)


def _run(work: Callable[[], Ending], folder: Path) -> None:
    become_background_child(niceness=0)  # it has the worker's
    try:
        outcome = retry_on_outage(work)
    except Exception as error:
        outcome = Ending(error=job_error(error, "scoring"))
    retry_on_outage(partial((folder / OUTCOME_FILE).write_bytes, outcome.model_dump_json().encode()))


def _read(spec: ReadingSpec) -> ReadingOutcome:
    reader, options = make_reader(spec.version.manifest, Settings()), ScoreOptions.parse(spec.request)
    parts, warnings = cut_into_parts(spec.data, reader, options, spec.plan, spec.folder)
    return ReadingOutcome(parts=parts, warnings=warnings)


def _score(spec: PartSpec) -> PartOutcome:
    scorer = load_scorer(spec.version, spec.onnx.read_bytes(), Settings(), all_cores=True)
    columns, result, skipped = score_part(
        load_part(spec.data), spec.first_row, scorer, ScoreOptions.parse(spec.request)
    )
    (spec.folder / CSV_FILE).write_bytes(csv_table(columns, header=spec.first_row == 0))
    write_parquet(columns, spec.folder / PARQUET_FILE)
    outcome = PartOutcome(skipped_rows=skipped, warnings=result.request.warnings if result else [])
    if result and spec.plan.monitored:
        slices = scorer.recent.take() if scorer.recent else []
        outcome.drift_counts = [(each.time, each.rows, each.counts.tolist()) for each in slices]
        if result.request.ids:
            answers = Answers.of(scorer.manifest, result.request.ids, result.tensors, time())
            np.savez(spec.folder / ANSWERS_FILE, times=answers.times, values=answers.values)
            outcome.ids = answers.ids
    return outcome
