"""`modelkiln import`."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from modelkiln.service.cli import streams, terminal
from modelkiln.service.cli.remote import AsJson, Exit, Key, Promote, Url, connected, fail
from modelkiln.service.processes.programs import training_program

ONNX_START = b"\x08"  # the tag of a model's first field, which no pickle starts with


def import_model(
    file: Annotated[Path, typer.Argument(help="An ONNX file, or a scikit-learn pickle or joblib file.")],
    model: Annotated[str, typer.Option("--model", "-m", help="The name to publish under.")],
    trust: Annotated[
        bool, typer.Option("--trust", help="Load a pickle here, which runs any code that is in it.")
    ] = False,
    rows: Annotated[
        Path | None,
        typer.Option(help="Rows on which to check a pickle's conversion.", exists=True, dir_okay=False),
    ] = None,
    promote: Annotated[Promote | None, typer.Option(help="When the version goes live.")] = None,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Publish an ONNX file, or convert a scikit-learn pickle on this machine and publish that."""
    with connected(url, key) as client, streams.on_disk([file]) as (path,), TemporaryDirectory() as folder:
        with path.open("rb") as start:
            is_onnx = start.read(1) == ONNX_START
        if not is_onnx and not trust:
            fail(
                f"{file} is not an ONNX file. For a scikit-learn pickle, add --trust to convert it here. "
                "Loading a pickle runs any code that is in it, so do that only for a file that you trust.",
                Exit.REFUSED,
            )
        if is_onnx and rows:
            fail("--rows checks a pickle's conversion, and this file is ONNX already.", Exit.USAGE)
        onnx = path if is_onnx else _converted(path, rows, Path(folder))
        version = client.import_model(model, onnx, promote=promote.value if promote else None)
    promotion = version["promotion"]
    state = "is live" if promotion["promoted"] else "is not live"
    sentence = f"{version['model']}:{version['version']} {state}. {promotion['reason']}"
    terminal.print_outcome(sentence, version, as_json)
    if not promotion["promoted"] and promote != Promote.never:
        raise typer.Exit(Exit.HELD_BACK)


def _converted(pickle: Path, rows: Path | None, folder: Path) -> Path:
    onnx, report = folder / "model.onnx", folder / "report.json"
    paths = [pickle, onnx, report, *([rows] if rows else [])]
    # What the pickle prints must not mix with the result.
    subprocess.run(training_program("convert", *map(str, paths)), stdout=subprocess.DEVNULL, check=False)
    if not report.exists():
        fail("The conversion ended without a result.", Exit.REFUSED)
    outcome = json.loads(report.read_bytes())
    if "error" in outcome:
        fail(outcome["error"], Exit.REFUSED)
    terminal.warn({"message": message} for message in outcome["warnings"])
    which = f"rows of {rows}" if rows else "made-up rows; --rows checks real ones"
    terminal.note(
        f"Converted. It agrees with the original on {outcome['agreeing']:,} of {outcome['rows']:,} {which}."
    )
    return onnx
