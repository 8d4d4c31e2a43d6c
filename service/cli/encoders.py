"""`modelkiln encoders`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelkiln.service.cli import terminal
from modelkiln.service.cli.options import ListsByDefault
from modelkiln.service.cli.remote import AsJson, remote_command
from modelkiln.service.cli.serving import DataDir, configured

if TYPE_CHECKING:
    from modelkiln.client import Client

app = typer.Typer(cls=ListsByDefault, help="List the pretrained encoders, and fetch them ahead.")


@remote_command(app, "list")
def list_encoders(client: "Client", as_json: AsJson = False) -> None:
    """List the encoders that the service allows."""
    fields = "name", "takes", "features", "licence", "description"
    terminal.print_items(client.encoders(), as_json, lambda entry: {field: entry[field] for field in fields})


@app.command()
def fetch(
    names: Annotated[list[str] | None, typer.Argument(help="Which ones.", show_default="all")] = None,
    to: Annotated[
        Path | None, typer.Option(help="A folder for the `encoder_dir` setting.", file_okay=False)
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Download encoders from Hugging Face, and check their hashes. It needs no running service."""
    with configured(data_dir=data_dir, encoder_dir=to, fetch_encoders=True) as settings:
        from modelkiln.models.pretrained.listing import find_encoder
        from modelkiln.models.pretrained.store import EncoderStore

        store = EncoderStore.of(settings)
        for entry in [find_encoder(store.entries, name, "names") for name in names or ()] or store.entries:
            with terminal.progress() as show:
                for file in entry.files:
                    store.file(entry, file, lambda fraction, stage: show(fraction, stage, ""))
            terminal.say(f"{entry.name} is in {store.folder / entry.name}.")
