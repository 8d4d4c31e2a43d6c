"""Checks an uploaded ONNX file in a child process, which is killed if it takes too much memory or time."""

import asyncio
import contextlib
import multiprocessing
import time
from pathlib import Path

import orjson
import psutil

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common import errors
from modelkiln.models.common.errors import Invalid, KilnError
from modelkiln.models.common.resources import become_background_child
from modelkiln.models.common.settings import MIB, Settings

WATCH_SECONDS = 0.02


async def check_model_file(path: Path, settings: Settings) -> Manifest:
    """The file's manifest. The file is left as it is to be stored."""
    verdict = path.with_name("verdict.json")
    child = multiprocessing.get_context("spawn").Process(target=_check, args=(path, settings, verdict))
    child.start()
    try:
        await _watch(child, settings)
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
    return await asyncio.to_thread(Manifest.model_validate, found)


async def _watch(child: multiprocessing.process.BaseProcess, settings: Settings) -> None:
    deadline = time.monotonic() + settings.import_seconds
    while child.is_alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(child.pid).memory_info().rss > settings.import_memory_bytes:
                raise Invalid(
                    f"Loading and running the file took more than {settings.import_memory_bytes // MIB:,} "
                    "MiB of memory (the `import_memory_bytes` setting).",
                    code="out_of_memory",
                )
        if time.monotonic() > deadline:
            raise Invalid(
                f"Loading and running the file took more than {settings.import_seconds:g} seconds (the "
                "`import_seconds` setting).",
                code="too_slow",
            )
        await asyncio.sleep(WATCH_SECONDS)


def _check(path: Path, settings: Settings, verdict: Path) -> None:
    become_background_child(niceness=5)
    from modelkiln.service.imports.onnx_trial import examine  # the serving process never imports `onnx`

    try:
        verdict.write_text(examine(path, settings).model_dump_json(), encoding="utf-8")
    except KilnError as error:
        refusal = {"error": type(error).__name__, "detail": error.detail, "code": error.code}
        verdict.write_bytes(orjson.dumps(refusal))
