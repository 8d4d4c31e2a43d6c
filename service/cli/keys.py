"""API keys. These commands open the store itself, so they run beside the service and take no key."""

import contextlib
import enum
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelkiln.service.cli import terminal
from modelkiln.service.cli.serving import DataDir, configured

if TYPE_CHECKING:
    from modelkiln.models.store import Store

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

app = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)


class Scope(enum.StrEnum):
    predict = "predict"
    train = "train"
    admin = "admin"


@contextlib.contextmanager
def opened(data_dir: Path | None, *, create: bool = False) -> Iterator["Store"]:
    """Without `create`, a mistyped folder is an error rather than a new, empty store."""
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


def _let_servers_notice() -> None:
    from modelkiln.models.store.records.keys import POLL_SECONDS

    time.sleep(2 * POLL_SECONDS)


@app.command()
def create(
    scope: Annotated[Scope, typer.Option(help="Each includes those before it.")],
    name: Annotated[str | None, typer.Option(help="Whose it is, for the logs and the audit record.")] = None,
    rate: Annotated[
        float | None, typer.Option(min=0.001, max=1e9, help="The most requests a second.")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new key. Only its hash is kept. From the first key on, the service asks for one."""
    with opened(data_dir, create=True) as store:
        key, secret = store.keys.create(scope.value, name, rate)
    _let_servers_notice()
    print(secret)
    terminal.note(f"Made the {key.scope} key {key.id}. It cannot be shown again.")


@app.command("list")
def list_keys(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Every key, revoked ones too."""
    with opened(data_dir) as store:
        keys = [key.model_dump(mode="json") for key in store.keys.all()]
    if as_json:
        terminal.print_json({"items": keys})
        return
    columns = "id", "name", "scope", "rate", "created_at", "revoked_at"
    terminal.print_table(columns, ([key[column] for column in columns] for key in keys))


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its id, or the key itself.")], data_dir: DataDir = None
) -> None:
    """Stop a key from working, on every running server. Revoking the last does not open the service."""
    with opened(data_dir) as store:
        revoked = store.keys.revoke(key)
    _let_servers_notice()
    print(f"The key {revoked.id} is revoked.")
