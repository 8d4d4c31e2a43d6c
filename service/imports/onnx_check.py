"""Checks an uploaded model in a child process, which is killed if it takes too much memory or time."""

import asyncio
import multiprocessing
from pathlib import Path

import orjson

from modelkiln.models.common import errors
from modelkiln.models.common.errors import Invalid, KilnError
from modelkiln.models.common.settings import MIB, Settings
from modelkiln.models.common.watchdog import Limit, become_background_child, watch
from modelkiln.service.imports.spec import ImportSpec, Verdict

WATCH_SECONDS = 0.02


async def check_model_file(path: Path, settings: Settings, spec: ImportSpec) -> Verdict:
    """Check and measure the model. Its file is left as the ONNX file that is to be stored."""
    verdict = path.with_name("verdict.json")
    child = multiprocessing.get_context("spawn").Process(target=_check, args=(path, settings, spec, verdict))
    child.start()
    try:
        await asyncio.to_thread(_watch, child, settings)
    finally:
        child.kill()
        await asyncio.to_thread(child.join)
    if child.exitcode != 0:
        raise Invalid(
            "The process that loaded the file crashed, so the server will not run it. Export it again, and "
            "see that onnxruntime runs it on your machine.",
            code="model_crashed",
        )
    found = orjson.loads(verdict.read_bytes())
    if "error" in found:
        raise getattr(errors, found["error"])(found["detail"], code=found["code"])
    return await asyncio.to_thread(Verdict.model_validate, found)


def _watch(child: multiprocessing.process.BaseProcess, settings: Settings) -> None:
    took = "Loading and running the file took more than"
    memory, seconds = settings.import_memory_bytes, settings.import_seconds
    too_large = f"{took} {memory // MIB:,} MiB of memory (the `import_memory_bytes` setting)."
    too_slow = f"{took} {seconds:g} seconds (the `import_seconds` setting)."
    watch(
        child,
        memory=Limit(memory, Invalid(too_large, code="out_of_memory")),
        seconds=Limit(seconds, Invalid(too_slow, code="too_slow")),
        interval=WATCH_SECONDS,
    )


def _check(path: Path, settings: Settings, spec: ImportSpec, verdict: Path) -> None:
    become_background_child(niceness=5)
    from modelkiln.service.imports.onnx_trial import examine  # the serving process never imports `onnx`

    try:
        verdict.write_text(examine(path, settings, spec).model_dump_json(), encoding="utf-8")
    except KilnError as error:
        refusal = {"error": type(error).__name__, "detail": error.detail, "code": error.code}
        verdict.write_bytes(orjson.dumps(refusal))
