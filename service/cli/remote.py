"""What the commands that talk to a server share: their options, and errors as messages and exit codes."""

import contextlib
import enum
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from modelkiln.service.cli import terminal
from modelkiln.service.cli.options import Command, inject

if TYPE_CHECKING:
    from modelkiln.client import Client
    from modelkiln.client.shapes import Fault

SERVER = "Server"
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        help="The service's address.",
        envvar="MODELKILN_URL",
        show_default="http://127.0.0.1:8000",
        rich_help_panel=SERVER,
    ),
]
Key = Annotated[
    str | None, typer.Option("--key", help="An API key.", envvar="MODELKILN_KEY", rich_help_panel=SERVER)
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the API's JSON.", rich_help_panel=SERVER)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Promote = Literal["unless_worse", "if_compatible", "if_better", "always", "never"]


class Exit(enum.IntEnum):
    REFUSED = 1
    USAGE = 2
    UNAVAILABLE = 3
    FORBIDDEN = 4
    JOB_FAILED = 5
    HELD_BACK = 6


def fail(message: str, code: Exit, faults: "list[Fault] | None" = None) -> NoReturn:
    """Print an error, and end the command."""
    # The message already spells out the first fault.
    if faults and len(faults) > 1:
        message = message.removesuffix(" See `errors` for more.")
    terminal.note(f"Error: {message}", style="red")
    for fault in (faults or [])[1:]:
        place = [f"{part} {at!r}" for part, at in fault.items() if part != "message" and at is not None]
        terminal.note(f"  {', '.join(place)}: {fault['message']}")
    raise typer.Exit(code)


@contextlib.contextmanager
def _connected(url: Url = None, key: Key = None) -> Iterator["Client"]:
    """Open a client. A refusal or a user's mistake in the block ends the command with its message."""
    from modelkiln.client import Client, JobFailed, Refused, Unreachable

    try:
        with Client(url, key) as client:
            yield client
    except Refused as error:
        if error.status in (401, 403):
            fail(f"{error.detail} Give a key with --key or MODELKILN_KEY.", Exit.FORBIDDEN)
        busy = error.status == 429 or error.status >= 500
        fail(error.detail, Exit.UNAVAILABLE if busy else Exit.REFUSED, error.errors)
    except Unreachable as error:
        fail(str(error), Exit.UNAVAILABLE)
    except JobFailed as error:
        fail(str(error), Exit.JOB_FAILED)
    except BrokenPipeError:  # as after `| head`; Typer ends the command quietly
        raise
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), Exit.USAGE)
    except ValueError as error:
        fail(str(error), Exit.USAGE)


def remote_command(app: typer.Typer, name: str | None = None) -> Callable[[Command], Command]:
    """Register a command that takes `--url` and `--key`, and gets the `client` that they make."""
    return lambda command: app.command(name)(inject(command, "client", _connected))


def confirm(action: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        fail(f"{action}? That cannot be undone, so add --yes.", Exit.USAGE)
    typer.confirm(terminal.printable(f"{action}?"), abort=True, err=True)
