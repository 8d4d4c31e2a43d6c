"""`modelkiln train` and `import`, the commands that publish a version."""

import json
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelkiln.service.cli import jobs, streams, terminal
from modelkiln.service.cli.models import REFITTED
from modelkiln.service.cli.options import (
    in_panel,
    parse_list,
    parse_pairs,
    parse_value,
    with_read_options,
    without_none,
)
from modelkiln.service.cli.remote import AsJson, Exit, Promote, fail
from modelkiln.service.processes.programs import can_train, training_program

if TYPE_CHECKING:
    from modelkiln.client import Client

# How ONNX, LightGBM's text and JSON start, and no pickle does.
SERVED_START = re.compile(rb"\x08|(\xef\xbb\xbf)?\s*(tree\s|[{\[])")
_data, _choosing, _publishing = in_panel("Data"), in_panel("Choosing"), in_panel("Publishing")


@with_read_options
def train(
    client: "Client",
    reading: dict[str, Any],
    model: Annotated[str, typer.Option("--model", "-m", help="The name to publish under.")],
    file: Annotated[Path | None, typer.Argument(help="A table, arrays or a zip of pictures.")] = None,
    target: Annotated[
        list[str] | None, typer.Option("--target", "-t", help="The column to predict, or several, as a,b.")
    ] = None,
    algorithm: Annotated[str | None, typer.Option("--algorithm", "-a", show_default="auto")] = None,
    params: Annotated[
        list[str] | None,
        typer.Option(
            "--param", "--params", "-p", help="A parameter, as C=10, or several as JSON. May repeat."
        ),
    ] = None,
    task: Annotated[str | None, typer.Option(help="classification or regression.")] = None,
    seed: Annotated[int | None, typer.Option(show_default="0")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds, then the best so far is kept.")] = None,
    dataset: Annotated[list[str] | None, _data("Stored datasets, as a,b, in place of FILE.")] = None,
    labels: Annotated[Path | None, _data("The second file of an IDX pair.")] = None,
    features: Annotated[list[str] | None, _data("The columns to use, as a,b.")] = None,
    ignore: Annotated[list[str] | None, _data("The columns to leave out, as a,b.")] = None,
    weight: Annotated[str | None, _data("The column that says how many rows each row counts as.")] = None,
    image_shape: Annotated[str | None, _data("Height, width and channels, as 28x28 or 32x32x3.")] = None,
    encoder: Annotated[str | None, _data("A pretrained network for pictures or text, or none.")] = None,
    scale: Annotated[str | None, _data("auto, standard, minmax, symmetric or none.")] = None,
    polynomial: Annotated[int | None, _data("Add products of features, up to this degree.")] = None,
    pca: Annotated[int | None, _data("Keep this many principal components.")] = None,
    target_encoding: Annotated[
        bool | None, _data("Learn an effect for each of very many categories.")
    ] = None,
    log_skewed: Annotated[bool | None, _data("Take the logarithm of skewed numbers.")] = None,
    log_target: Annotated[bool | None, _data("Fit the logarithm of the target.")] = None,
    test_size: Annotated[float | None, _choosing("The share of rows to test on.")] = None,
    test_dataset: Annotated[str | None, _choosing("A stored dataset to test on.")] = None,
    group_by: Annotated[str | None, _choosing("Keep a group's rows on one side of every split.")] = None,
    order_by: Annotated[str | None, _choosing("Test on the latest rows by this column.")] = None,
    shuffle: Annotated[bool, _choosing("Split at random, even in date order.", "--shuffle")] = False,
    refit: Annotated[bool | None, _choosing("Once tested, fit again on all rows.")] = None,
    tune: Annotated[bool, _choosing("Search the algorithm's parameters.", "--tune")] = False,
    grid: Annotated[list[str] | None, _choosing("Search these values, as C=1,10. May repeat.")] = None,
    folds: Annotated[str | None, _choosing("The search's folds: a number, or loo.")] = None,
    metric: Annotated[str | None, _choosing("What a search and promotion compare.")] = None,
    costs: Annotated[
        list[str] | None, _choosing("What missing a class costs, as Yes=3. May repeat.", "--cost", "--costs")
    ] = None,
    promote: Annotated[Promote | None, _publishing("When to go live.", show_default="unless_worse")] = None,
    require_live: Annotated[bool, _publishing("Exit with 6 if it is held back.", "--require-live")] = False,
    wait: Annotated[bool, _publishing("Follow the job to its end.")] = True,
    idempotency_key: Annotated[str | None, _publishing("The same key gives the same job.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a file, and publish it as a new version."""
    if (file is None) == (dataset is None) or (labels and not file):
        fail("Name the data once: a FILE, with its --labels if it has any, or a --dataset.", Exit.USAGE)
    if require_live and not wait:
        fail("--require-live needs the job's outcome, so leave out --no-wait.", Exit.USAGE)
    with streams.on_disk([path for path in (file, labels) if path]) as paths:
        search = without_none(
            grid=parse_pairs(grid, "--grid", _parse_values), folds=folds and parse_value(folds)
        )
        preprocess = without_none(encoder=encoder, scale=scale, polynomial=polynomial, pca=pca)
        preprocess |= without_none(
            target_encoding=target_encoding, log_skewed=log_skewed, log_target=log_target
        )
        fields = reading | without_none(
            dataset=parse_list(dataset),
            target=target,
            weight=weight,
            algorithm=algorithm,
            params=parse_pairs(params, "--param"),
            task=task,
            features=parse_list(features),
            ignore=parse_list(ignore),
            image_shape=image_shape and _parse_shape(image_shape),
            preprocess=preprocess or None,
            test_size=test_size,
            test_dataset=test_dataset,
            group_by=group_by,
            order_by=order_by,
            shuffle=shuffle or None,
            refit=refit,
            tune=search if tune or search else None,
            metric=metric,
            costs=parse_pairs(costs, "--cost"),
            promote=promote,
            seed=seed,
            device=device,
            time_limit=time_limit,
        )
        job = client.train(model, *paths, wait=False, idempotency_key=idempotency_key, **fields)
        if not wait:
            jobs.print_job(job, as_json)
            return
        job = jobs.follow(client, job["id"], as_json)
        if not as_json and client.version(f"{job['model']}:{job['version']}")["refit"]:
            terminal.say(REFITTED)
    promotion = job["promotion"]
    if require_live and not (promotion and promotion["promoted"]):
        raise typer.Exit(Exit.HELD_BACK)


def _parse_values(text: str) -> list[Any]:
    """Parse a list of values: 1,10 and [1,10] are two values, and so is [8],[8,8]."""
    for value in parse_value(text), parse_value(f"[{text}]"):
        if isinstance(value, list):
            return value
    return [parse_value(item.strip()) for item in text.split(",")]


def _parse_shape(text: str) -> list[int]:
    if not re.fullmatch(r"[\[(]?\d+(\s*[x×,]\s*\d+){1,2}[\])]?", text.strip(), re.IGNORECASE):
        raise ValueError(f"--image-shape takes 28x28 or 32x32x3, not {text!r}.")
    return list(map(int, re.findall(r"\d+", text)))


def import_model(
    client: "Client",
    file: Annotated[
        Path,
        typer.Argument(help="ONNX, LightGBM's or XGBoost's file, or a scikit-learn pickle or joblib file."),
    ],
    model: Annotated[str, typer.Option("--model", "-m", help="The name to publish under.")],
    reference: Annotated[
        str | None,
        typer.Option(help="Rows that it did not learn from, to measure it: a file or a stored dataset."),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option("--target", "-t", help="The reference's column to predict. May repeat."),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option(help="The labels of numbered classes, as No,Yes.")
    ] = None,
    categories: Annotated[
        list[str] | None, typer.Option(help="A column's categories by code, as size=S,M,L. May repeat.")
    ] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Load a pickle here, which runs any code that is in it.")
    ] = False,
    rows: Annotated[
        Path | None,
        typer.Option(help="Rows on which to check a pickle's conversion.", exists=True, dir_okay=False),
    ] = None,
    promote: Annotated[Promote | None, typer.Option(help="When the version goes live.")] = None,
    as_json: AsJson = False,
) -> None:
    """Publish a model's file, or convert a scikit-learn pickle on this machine and publish that."""
    fields = without_none(
        target=target or None,
        classes=_parse_values(",".join(classes)) if classes else None,
        categories=parse_pairs(categories, "--categories", _parse_values),
    )
    with streams.on_disk([file]) as (path,), TemporaryDirectory() as folder:
        with path.open("rb") as start:
            is_served = SERVED_START.match(start.read(100))
        if not is_served and not trust:
            fail(
                f"{file} is not an ONNX file, nor LightGBM's or XGBoost's. For a scikit-learn pickle, add "
                "--trust to convert it here. Loading a pickle runs any code that is in it, so do that only "
                "for a file that you trust.",
                Exit.REFUSED,
            )
        if is_served and rows:
            fail("--rows checks a pickle's conversion, and this file is no pickle.", Exit.USAGE)
        upload = path if is_served else _convert(path, rows, Path(folder))
        if reference and Path(reference).is_file():
            reference = client.upload(Path(reference))["id"]
        version = client.import_model(model, upload, reference=reference, promote=promote, **fields)
    terminal.warn(version["warnings"])
    promotion = version["promotion"]
    state = "is live" if promotion["promoted"] else "is not live"
    sentence = f"{version['model']}:{version['version']} {state}. {promotion['reason']}"
    terminal.print_outcome(sentence, version, as_json)
    if not promotion["promoted"] and promote != "never":
        raise typer.Exit(Exit.HELD_BACK)


def _convert(pickle: Path, rows: Path | None, folder: Path) -> Path:
    """Convert a pickle in another process, and return the ONNX file."""
    if not can_train():
        fail(
            "Converting a pickle needs a full installation of modelkiln, and this one only serves.",
            Exit.USAGE,
        )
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
