"""The commands that run the service."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelkiln.models.common.loading import loading_for_good
from modelkiln.service.processes.programs import CANNOT_TRAIN, can_train, training_program

if TYPE_CHECKING:
    from modelkiln.models.common.settings import Settings

Host = Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, typer.Option(help="The port to listen on.", show_default="8000")]
DataDir = Annotated[
    Path | None, typer.Option(help="Where everything is kept.", show_default="modelkiln-data")
]


@contextlib.contextmanager
def configured(**flags: object) -> Iterator["Settings"]:
    """The settings, with flags over variables. An error of ours ends the command with its message alone."""
    from pydantic import ValidationError

    from modelkiln.models.common.errors import KilnError
    from modelkiln.models.common.outage import outage_of
    from modelkiln.models.common.settings import Settings
    from modelkiln.models.common.types import invalid_fields
    from modelkiln.models.pretrained.listing import listed_encoders

    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        typer.echo(f"A setting is wrong. {invalid_fields(error.errors()).detail}", err=True)
        raise typer.Exit(2) from None
    try:
        listed_encoders(settings)  # a wrong list stops the start, and not the first job
        yield settings
    except KilnError as error:
        typer.echo(error.detail, err=True)
        raise typer.Exit(1) from None
    except Exception as error:
        if outage := outage_of(error):
            typer.echo(f"{outage.detail} {outage.cause}", err=True)
        elif isinstance(error, OSError) and error.filename:
            typer.echo(f"{error.filename}: {error.strerror}.", err=True)
        else:
            raise
        raise typer.Exit(1) from None


def _require(*, training: bool) -> None:
    """End the command if this system or this installation cannot run it."""
    if sys.platform == "win32":
        typer.echo(
            "The service does not run on Windows. Use WSL or a container; the other commands work.", err=True
        )
        raise typer.Exit(1)
    if training and not can_train():
        typer.echo(CANNOT_TRAIN, err=True)
        raise typer.Exit(1)


def serve(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    processes: Annotated[int | None, typer.Option(help="How many processes serve.", show_default="1")] = None,
    worker: Annotated[bool | None, typer.Option(help="Train here too.", show_default="worker")] = None,
    provider: Annotated[str | None, typer.Option(help="auto, cpu or cuda.", show_default="auto")] = None,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Listen beyond loopback without keys.")] = False,
) -> None:
    """Run the service, with one training worker beside it."""
    _require(training=False)
    with configured(**locals() | {"no_auth": no_auth or None}) as settings:
        with loading_for_good():
            from modelkiln.service.server import run as server

        server.serve(settings)


def demo(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    files: Annotated[Path, typer.Option(help="Where to write the sample files.")] = Path("modelkiln-demo"),
) -> None:
    """Run the service, train sample models through its API, and print calls to try."""
    _require(training=True)
    with configured(host=host, port=port, data_dir=data_dir, worker=True, log_level="warning") as settings:
        from modelkiln.service.cli.demo import run_demo
        from modelkiln.service.server import run as server

        server.serve(
            settings,
            listening=threading.Thread(target=run_demo, args=(settings.url, files), daemon=True).start,
        )


def worker(data_dir: DataDir = None) -> None:
    """Run a training worker alone."""
    _require(training=True)
    with configured(data_dir=data_dir) as settings:
        command = training_program("worker")
        os.execve(command[0], command, os.environ | settings.environment())
