"""`keys`, `backup` and `restore`. They open the store itself, so they run beside the service, with no key."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from modelkiln.service.cli import terminal
from modelkiln.service.cli.serving import DataDir, configured

if TYPE_CHECKING:
    from modelkiln.models.store import Store

Scope = Literal["predict", "train", "admin"]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

keys = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)


@contextlib.contextmanager
def open_store(data_dir: Path | None, *, create: bool = False) -> Iterator["Store"]:
    """Open the store. Without `create`, a mistyped folder is an error rather than a new, empty store."""
    with configured(data_dir=data_dir) as settings:
        from modelkiln.models.common.errors import NotFound
        from modelkiln.models.store import Store
        from modelkiln.models.store.folder import SQLITE_FILE

        if not (settings.database_url or (settings.data_dir / SQLITE_FILE).exists()):
            if not create:
                raise NotFound(f"There is no store in {settings.data_dir}. Name it with --data-dir.")
            terminal.note(f"Making a new store in {settings.data_dir}.")
        with contextlib.closing(Store(settings)) as store:
            yield store


def _wait_for_servers() -> None:
    """Wait until the running servers have read the keys again."""
    from modelkiln.models.store.records.keys import POLL_SECONDS

    time.sleep(2 * POLL_SECONDS)


@keys.command()
def create(
    scope: Annotated[Scope, typer.Option(help="Each includes those before it.")],
    name: Annotated[str | None, typer.Option(help="Whose it is, for the logs and the audit record.")] = None,
    rate: Annotated[
        float | None, typer.Option(min=0.001, max=1e9, help="The most requests a second.")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new key. Only its hash is kept. From the first key on, the service asks for one."""
    with open_store(data_dir, create=True) as store:
        key, secret = store.keys.create(scope, name, rate)
    _wait_for_servers()
    print(secret)
    terminal.note(f"Made the {key.scope} key {key.id}. It cannot be shown again.")


@keys.command("list")
def list_keys(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the keys, revoked ones too."""
    with open_store(data_dir) as store:
        found = [key.model_dump(mode="json") for key in store.keys.all()]
    if as_json:
        terminal.print_json({"items": found})
        return
    columns = "id", "name", "scope", "rate", "created_at", "revoked_at"
    terminal.print_table(columns, ([key[column] for column in columns] for key in found))


@keys.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its id, or the key itself.")], data_dir: DataDir = None
) -> None:
    """Stop a key from working, on every running server. Revoking the last does not open the service."""
    with open_store(data_dir) as store:
        revoked = store.keys.revoke(key)
    _wait_for_servers()
    print(f"The key {revoked.id} is revoked.")


def backup(
    file: Annotated[Path, typer.Argument(help="The zip to write.", dir_okay=False)], data_dir: DataDir = None
) -> None:
    """Write the whole store to one archive. The service may keep running."""
    from modelkiln.models.store.backup import back_up

    if not file.parent.is_dir():
        raise typer.BadParameter(f"There is no folder {file.parent}.")
    with open_store(data_dir) as store:
        damaged = back_up(store, file)
    for cause in damaged:
        terminal.note(f"Left out: {cause}", style="red")
    print(f"Wrote {file}.")
    raise typer.Exit(bool(damaged))


def restore(
    file: Annotated[Path, typer.Argument(help="An archive of `backup`.", exists=True, dir_okay=False)],
    data_dir: DataDir = None,
) -> None:
    """Fill an empty store from an archive. It may be another kind of store than the one backed up."""
    from modelkiln.models.store import backup

    with open_store(data_dir, create=True) as store:
        lacking = backup.restore(store, file)
    for key in lacking:
        terminal.note(f"The archive lacks {key}, which was damaged when it was written.", style="red")
    print(f"Restored {file}.")
    raise typer.Exit(bool(lacking))
