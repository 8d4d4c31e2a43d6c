"""`modelkiln train`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from modelkiln.service.cli import jobs, streams, terminal
from modelkiln.service.cli.models import REFITTED
from modelkiln.service.cli.options import given, in_panel, items, pairs, reads_a_file, value_of
from modelkiln.service.cli.remote import AsJson, Exit, Key, Promote, Url, connected, fail

_data, _choosing, _publishing = in_panel("Data"), in_panel("Choosing"), in_panel("Publishing")


@reads_a_file
def train(
    reading: dict[str, Any],
    model: Annotated[str, typer.Option("--model", "-m", help="The name to publish under.")],
    file: Annotated[Path | None, typer.Argument(help="A table, arrays or a zip of pictures.")] = None,
    target: Annotated[str | None, typer.Option("--target", "-t", help="The column to predict.")] = None,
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
    dataset: Annotated[str | None, _data("A stored dataset, in place of FILE.")] = None,
    labels: Annotated[Path | None, _data("The second file of an IDX pair.")] = None,
    features: Annotated[list[str] | None, _data("The columns to use, as a,b.")] = None,
    ignore: Annotated[list[str] | None, _data("The columns to leave out, as a,b.")] = None,
    image_shape: Annotated[str | None, _data("Height, width and channels, as 28x28 or 32x32x3.")] = None,
    scale: Annotated[str | None, _data("auto, standard, minmax, symmetric or none.")] = None,
    polynomial: Annotated[int | None, _data("Add products of features, up to this degree.")] = None,
    pca: Annotated[int | None, _data("Keep this many principal components.")] = None,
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
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a file, and publish it as a new version."""
    if (file is None) == (dataset is None) or (labels and not file):
        fail("Name the data once: a FILE, with its --labels if it has any, or a --dataset.", Exit.USAGE)
    if require_live and not wait:
        fail("--require-live needs the job's outcome, so leave out --no-wait.", Exit.USAGE)
    with connected(url, key) as client, streams.on_disk([path for path in (file, labels) if path]) as paths:
        search = given(grid=pairs(grid, "--grid", _values), folds=folds and value_of(folds))
        fields = reading | given(
            dataset=dataset,
            target=target,
            algorithm=algorithm,
            params=pairs(params, "--param"),
            task=task,
            features=items(features),
            ignore=items(ignore),
            image_shape=image_shape and _shape(image_shape),
            preprocess=given(scale=scale, polynomial=polynomial, pca=pca) or None,
            test_size=test_size,
            test_dataset=test_dataset,
            group_by=group_by,
            order_by=order_by,
            shuffle=shuffle or None,
            refit=refit,
            tune=search if tune or search else None,
            metric=metric,
            costs=pairs(costs, "--cost"),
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


def _values(text: str) -> list[Any]:
    """1,10 and [1,10] are two values, and so is [8],[8,8]."""
    if isinstance(whole := value_of(text), list):
        return whole
    if isinstance(bracketed := value_of(f"[{text}]"), list):
        return bracketed
    return [value_of(item.strip()) for item in text.split(",")]


def _shape(text: str) -> list[int]:
    if not re.fullmatch(r"[\[(]?\d+(\s*[x×,]\s*\d+){1,2}[\])]?", text.strip(), re.IGNORECASE):
        raise ValueError(f"--image-shape takes 28x28 or 32x32x3, not {text!r}.")
    return list(map(int, re.findall(r"\d+", text)))
