"""`modelkiln models outcomes`, `performance` and `compare`: how a model does once it is in use."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from modelkiln.service.cli import streams, terminal
from modelkiln.service.cli.models import Name, VersionReference
from modelkiln.service.cli.options import Reference, with_read_options, without_none
from modelkiln.service.cli.remote import AsJson

if TYPE_CHECKING:
    from modelkiln.client import Client


@with_read_options
def outcomes(
    client: "Client",
    reading: dict[str, Any],
    name: Name,
    file: Annotated[Path, typer.Argument(help="A table of ids and true values. - is standard input.")],
    id_column: Annotated[str | None, typer.Option("--id", help="The column of the ids.")] = None,
    actual: Annotated[list[str] | None, typer.Option(help="The column of the true values.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what came true for the answers that were recorded."""
    with streams.on_disk([file]) as (path,):
        counts = client.add_outcomes(name, path, **reading, **without_none(id=id_column, actual=actual))
    if not as_json:
        terminal.warn(counts["warnings"])
    terminal.print_outcome(
        f"{counts['matched']:,} matched, {counts['unmatched']:,} unmatched.", counts, as_json
    )


def performance(
    client: "Client",
    model: Reference,
    period: Annotated[Literal["day", "week", "month"] | None, typer.Option(help="For each line.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a version has done on its outcomes, over time."""
    found = client.performance(model, period)
    if as_json:
        terminal.print_json(found)
        return
    if found["metrics"]:
        periods = {each["start"].partition("T")[0]: each["metrics"] for each in found["periods"]}
        _print_scores(found["period"], periods | {"all": found["metrics"]})
    terminal.say(found["summary"])


def compare(
    client: "Client",
    model: VersionReference,
    against: Annotated[int | None, typer.Option(help="The other version.", show_default="live")] = None,
    as_json: AsJson = False,
) -> None:
    """Say which of two versions did better on the same outcomes, and how sure that is."""
    found = client.compare(model, against)
    if as_json:
        terminal.print_json(found)
        return
    if found["metrics"] and found["against_metrics"]:
        both = {str(found["version"]): found["metrics"], str(found["against"]): found["against_metrics"]}
        _print_scores("version", both)
    terminal.say(found["summary"])


def _print_scores(title: str, lines: dict[str, dict[str, Any]]) -> None:
    names = [name for name, value in next(iter(lines.values())).items() if not isinstance(value, dict)]
    terminal.print_table([title, *names], ([line, *map(scores.get, names)] for line, scores in lines.items()))
