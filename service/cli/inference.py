"""`modelkiln predict`, `score`, `evaluate`, `project`, `sample` and `forecast`."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from modelkiln.service.cli import jobs, streams, terminal
from modelkiln.service.cli.options import parse_list, parse_pairs, with_read_options, without_none
from modelkiln.service.cli.remote import AsJson, Exit, fail

if TYPE_CHECKING:
    import httpx

    from modelkiln.client import Client

JSON, CSV, PNG = "application/json", "text/csv", "image/png"
WHOLE_BYTES = 8 * 1024**2
"""Files up to this size go as they are, which spares loading the decoders."""
SHOWN_ROWS = 40
COMPUTED = "probability_", "projection_", "score", "interval_", "reconstruction_", "effect_"
FOR_LONGER_FILES = "`modelkiln score --id` records the answers for a file of any length."

Files = Annotated[list[Path], typer.Argument(help="Tables, arrays or pictures. - is standard input.")]
Model = Annotated[str, typer.Option("--model", "-m", help="name (its live version), name:3 or name@staging.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="A .csv or .json file to write.")]
Keep = Annotated[list[str] | None, typer.Option(help="Input columns to copy in front, as id,name.")]
Scores = Annotated[bool, typer.Option("--scores", help="Add the raw values.")]
Coverage = Annotated[float | None, typer.Option(help="Add intervals or sets, such as for 0.9.")]
Id = Annotated[str | None, typer.Option("--id", help="The column of ids under which to record the answers.")]
Monitor = Annotated[bool, typer.Option(help="Whether the rows count for drift, and are recorded with --id.")]
Costs = Annotated[
    list[str] | None,
    typer.Option("--cost", "--costs", help="What missing a class costs, as Yes=3. May repeat."),
]
Explain = Annotated[int | None, typer.Option(min=1, help="Add this many reasons for each answer.")]
ChunkRows = Annotated[
    int | None, typer.Option("--piece-rows", min=1, help="Send at most this many rows in a request.")
]


@with_read_options
def predict(
    client: "Client",
    reading: dict[str, Any],
    files: Files,
    model: Model,
    output: Output = None,
    keep: Keep = None,
    scores: Scores = False,
    coverage: Coverage = None,
    costs: Costs = None,
    explain: Explain = None,
    id_column: Id = None,
    monitor: Monitor = True,
    chunk_rows: ChunkRows = None,
    as_json: AsJson = False,
) -> None:
    """Answer the rows of files, in order."""
    options = without_none(keep=keep, scores=scores or None, coverage=coverage, id=id_column, monitor=monitor)
    options |= without_none(costs=parse_pairs(costs, "--cost"), explain=explain)
    _run_on_files(client, "predict", model, files, reading, options, chunk_rows, output, as_json)


@with_read_options
def score(
    client: "Client",
    reading: dict[str, Any],
    model: Model,
    file: Annotated[Path | None, typer.Argument(help="A table, arrays or a zip of pictures.")] = None,
    dataset: Annotated[str | None, typer.Option(help="A stored dataset, in place of FILE.")] = None,
    output: jobs.ResultFile = None,
    keep: Keep = None,
    scores: Scores = False,
    coverage: Coverage = None,
    costs: Costs = None,
    explain: Explain = None,
    id_column: Id = None,
    monitor: Monitor = True,
    on_error: Annotated[
        Literal["fail", "skip"], typer.Option(help="With skip, a bad row gets a blank answer and its cause.")
    ] = "fail",
    wait: Annotated[bool, typer.Option(help="Follow the job to its end, and write its result.")] = True,
    idempotency_key: Annotated[str | None, typer.Option(help="The same key gives the same job.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a file or a dataset in a job on the service, which goes on if this command ends."""
    if (file is None) == (dataset is None):
        fail("Name the data once: a FILE or a --dataset.", Exit.USAGE)
    if output and not wait:
        fail("With --no-wait, `modelkiln jobs result` writes the --output later.", Exit.USAGE)
    if as_json and wait and output in (None, streams.STANDARD):
        fail("--json prints the job, so name an --output file for its result.", Exit.USAGE)
    jobs.result_format(output)  # a wrong name is refused before the work
    fields = reading | without_none(
        dataset=dataset,
        keep=keep,
        scores=scores or None,
        coverage=coverage,
        costs=parse_pairs(costs, "--cost"),
        explain=explain,
        id=id_column,
        monitor=monitor,
        on_error=on_error,
    )
    with streams.on_disk([file] if file else []) as paths:
        job = client.score(model, *paths, wait=False, idempotency_key=idempotency_key, **fields)
    if not wait:
        jobs.print_job(job, as_json)
        return
    jobs.follow(client, job["id"], as_json, quiet=output in (None, streams.STANDARD))
    jobs.write_result(client, job["id"], output)


@with_read_options
def evaluate(
    client: "Client",
    reading: dict[str, Any],
    model: Model,
    file: Annotated[
        Path | None, typer.Argument(help="Rows with their true values. - is standard input.")
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="A stored dataset, in place of a file.")] = None,
    target: Annotated[str | None, typer.Option(help="The column of true values, if not training's.")] = None,
    weight: Annotated[str | None, typer.Option(help="The column that weighs the rows.")] = None,
    costs: Costs = None,
    as_json: AsJson = False,
) -> None:
    """Measure a version on rows whose true values are known."""
    options = without_none(dataset=dataset, target=target, weight=weight, costs=parse_pairs(costs, "--cost"))
    with streams.on_disk([file] if file else []) as paths:
        answer = client.evaluate(model, paths[0] if paths else None, **reading, **options)
    if as_json:
        terminal.print_json(answer)
        return
    terminal.warn(answer["warnings"])
    terminal.say(f"{answer['model']}:{answer['version']}, on {answer['metrics']['rows']:,} rows.")
    terminal.print_scores({"model": answer["metrics"], "baseline": answer["baseline"]})


@with_read_options
def project(
    client: "Client",
    reading: dict[str, Any],
    files: Files,
    model: Model,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .csv, .png or .json file.")] = None,
    keep: Keep = None,
    reconstruct: Annotated[bool, typer.Option("--reconstruct", help="Add the rows as rebuilt.")] = False,
    monitor: Monitor = True,
    chunk_rows: ChunkRows = None,
    as_json: AsJson = False,
) -> None:
    """Put the rows of files into a model's own coordinates. A .png output gets the images as rebuilt."""
    reconstruct = reconstruct or bool(output and output.suffix.lower() == ".png")
    options = without_none(keep=keep, reconstruct=reconstruct or None, monitor=monitor)
    _run_on_files(client, "project", model, files, reading, options, chunk_rows, output, as_json)


def sample(
    client: "Client",
    model: Model,
    n: Annotated[int, typer.Option("-n", "--n", min=1, help="How many to draw.")] = 1,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .csv, .png or .json file.")] = None,
    label: Annotated[str | None, typer.Option(help="The class to draw, for a conditional model.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same samples.")] = None,
    as_json: AsJson = False,
) -> None:
    """Draw new rows or images from a generative model."""
    media = _media_type(output, as_json, {".png": PNG})
    if media == CSV and streams.is_terminal(output) and client.version(model)["signature"].get("image"):
        raise ValueError("This model draws images. Name a file for them, as in --output drawn.png.")
    reply = client.ask("sample", model, accept=media, n=n, label=label, seed=seed)
    if seed is None and media != JSON:
        terminal.note(f"Drawn with --seed {reply.headers['modelkiln-seed']}.")
    _write_answer(_content(reply, media), media, output)


@with_read_options
def forecast(
    client: "Client",
    reading: dict[str, Any],
    model: Model,
    horizon: Annotated[int | None, typer.Option(min=1, help="The steps to forecast; by default all.")] = None,
    coverage: Annotated[float | None, typer.Option(help="Add intervals, such as for 0.9.")] = None,
    history: Annotated[
        Path | None, typer.Option(help="Newer rows, or new series. - is standard input.")
    ] = None,
    future: Annotated[Path | None, typer.Option(help="Rows of the columns that are known ahead.")] = None,
    series: Annotated[list[str] | None, typer.Option(help="The series to forecast, as north,south.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .csv, .png or .json file.")] = None,
    monitor: Annotated[bool, typer.Option(help="Whether the forecasts are recorded, for outcomes.")] = True,
    as_json: AsJson = False,
) -> None:
    """Forecast the next values of each series."""
    media, files = _media_type(output, as_json, {".png": PNG}), without_none(history=history, future=future)
    options = without_none(horizon=horizon, coverage=coverage, series=parse_list(series), monitor=monitor)
    with streams.on_disk(list(files.values())) as paths:
        options |= dict(zip(files, paths, strict=True)) | (reading if files else {})
        reply = client.ask("forecast", model, accept=media, **options)
    _write_answer(_content(reply, media), media, output)


def _media_type(output: Path | None, as_json: bool, others: dict[str, str]) -> str:
    """The media type to ask for, by the output's suffix."""
    suffix, known = output.suffix.lower() if output else "", {".csv": CSV, ".json": JSON} | others
    if suffix not in known and suffix in streams.OTHER_FORMATS.split():
        raise ValueError(f"No {suffix} file can be written. Name one that ends in {' or '.join(known)}.")
    if as_json and known.get(suffix, JSON) != JSON:
        raise ValueError(f"--json would put JSON in a {suffix} file. Leave out one or the other.")
    return JSON if as_json else known.get(suffix, CSV)


def _run_on_files(
    client: "Client",
    operation: str,
    model: str,
    files: list[Path],
    reading: dict[str, Any],
    options: dict[str, Any],
    chunk_rows: int | None,
    output: Path | None,
    as_json: bool,
) -> None:
    from modelkiln.client import Refused

    media = _media_type(output, as_json, {".png": PNG} if "reconstruct" in options else {})
    # Pieces go to one version by its number, which would pass the alias's canary and shadow by.
    in_one_call = "id" in options
    if in_one_call and chunk_rows:
        raise ValueError(f"With --id, the files go in one request. {FOR_LONGER_FILES}")

    def whole(paths: list[Path]) -> list[bytes]:
        return _content(client.ask(operation, model, paths, accept=media, **reading, **options), media)

    def answer(paths: list[Path]) -> Iterator[bytes]:
        if media == PNG:  # pictures cannot be joined from pieces
            yield from whole(paths)
            return
        if in_one_call or (chunk_rows is None and sum(path.stat().st_size for path in paths) <= WHOLE_BYTES):
            try:
                yield from whole(paths)
                return
            except Refused as error:
                if error.status != 413:
                    raise
                if in_one_call:
                    raise ValueError(f"{error.detail} {FOR_LONGER_FILES}") from None
        from modelkiln.service.cli.chunks import ChunkedInput

        chunks = ChunkedInput(client, operation, model, options, chunk_rows)
        if not chunks.read(paths, reading):
            yield from whole(paths)
        else:
            yield from chunks.json() if media == JSON else chunks.csv()

    with streams.on_disk(files) as paths:
        _write_answer(answer(paths), media, output)


def _content(reply: "httpx.Response", media: str) -> list[bytes]:
    if media != JSON:
        terminal.warn(json.loads(reply.headers["modelkiln-warnings"]))
    return [reply.content]


def _write_answer(chunks: Iterable[bytes], media: str, output: Path | None) -> None:
    if not streams.is_terminal(output):
        with streams.written(output) as file:
            file.writelines(chunks)
            if media == JSON:
                file.write(b"\n")
    elif media == JSON:
        terminal.print_json(json.loads(b"".join(chunks)))
    else:
        _preview(b"".join(chunks).decode())


def _preview(text: str) -> None:
    csv.field_size_limit(len(text))
    rows = csv.reader(io.StringIO(text, newline=""))
    titles = next(rows)
    shown = list(islice(rows, SHOWN_ROWS))
    terminal.print_table(
        titles, ([_preview_cell(*cell) for cell in zip(titles, row, strict=True)] for row in shown)
    )
    if rest := sum(1 for _ in rows):
        terminal.note(f"{rest:,} more rows are not shown. Name an --output, or redirect the command.")


def _preview_cell(title: str, cell: str) -> str | float:
    """A computed cell as a number, to be shortened. An id or a label keeps its spelling."""
    computed = title.startswith(COMPUTED) or title in ("base", "other", "low", "high")
    try:
        return float(cell) if computed and "." in cell else cell
    except ValueError:
        return cell
