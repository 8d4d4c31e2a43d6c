"""`modelkiln datasets`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelkiln.service.cli import streams, terminal
from modelkiln.service.cli.options import Limit, ListsByDefault, with_read_options
from modelkiln.service.cli.remote import AsJson, Yes, confirm, remote_command

if TYPE_CHECKING:
    from modelkiln.client import Client
    from modelkiln.client.shapes import Dataset

_COLUMNS_SHOWN = 8
IdOrName = Annotated[str, typer.Argument(help="The dataset's id or name.")]

app = typer.Typer(cls=ListsByDefault, help="List, upload and delete stored datasets.")


@remote_command(app, "list")
def list_datasets(client: "Client", limit: Limit = 20, as_json: AsJson = False) -> None:
    """List the latest datasets."""
    terminal.print_items(
        islice(client.datasets(), limit),
        as_json,
        lambda dataset: (
            {field: dataset[field] for field in ("id", "name", "kind", "rows")}
            | {"created": terminal.local_time(dataset["created_at"])}
        ),
    )


@remote_command(app)
@with_read_options
def upload(
    client: "Client",
    reading: dict[str, Any],
    file: Annotated[Path, typer.Argument(help="A table, arrays or a zip of pictures.")],
    name: Annotated[str | None, typer.Option(help="A name to use in place of the id.")] = None,
    labels: Annotated[Path | None, typer.Option(help="The second file of an IDX pair.")] = None,
    as_json: AsJson = False,
) -> None:
    """Store a file, and show how it was read."""
    with streams.on_disk([file, labels] if labels else [file]) as paths:
        _print_dataset(client.upload(*paths, name=name, **reading), as_json)


@remote_command(app)
def show(client: "Client", dataset: IdOrName, as_json: AsJson = False) -> None:
    """Show a dataset's columns."""
    _print_dataset(client.dataset(dataset), as_json)


@remote_command(app)
def delete(client: "Client", dataset: IdOrName, yes: Yes = False, as_json: AsJson = False) -> None:
    """Delete a dataset. The models that were trained on it stay."""
    confirm(f"Delete the dataset {dataset}", yes)
    client.delete_dataset(dataset)
    terminal.print_outcome(f"Deleted {dataset}.", {"deleted": dataset}, as_json)


def _print_dataset(dataset: "Dataset", as_json: bool) -> None:
    if as_json:
        terminal.print_json(dataset)
        return
    terminal.warn(dataset["warnings"])
    shape = dataset["image_shape"]
    held = f"images of {'x'.join(map(str, shape))}" if shape else "rows"
    name = f" ({dataset['name']})" if dataset["name"] else ""
    terminal.say(f"Dataset {dataset['id']}{name}: {dataset['rows']:,} {held}.")
    if columns := dataset["columns"]:
        titles = ["name", "type", "missing", "distinct"]
        terminal.print_table(titles, ([column[title] for title in titles] for column in columns))
    if read_as := {name: value for name, value in (dataset["read_as"] or {}).items() if value is not None}:
        terminal.say("Read with " + ", ".join(f"{name} {value!r}" for name, value in read_as.items()) + ".")
    if dataset["first_rows"]:
        names = [column["name"] for column in columns[:_COLUMNS_SHOWN]]
        terminal.print_table(names, (row[:_COLUMNS_SHOWN] for row in dataset["first_rows"]))
