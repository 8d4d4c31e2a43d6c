"""Results on standard output, all else on standard error. Users' text is never markup or an escape code."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, line separators, what reverses the direction of text, and halves of surrogate pairs.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
UNBOUNDED = 10_000


def printable(value: object) -> str:
    """A value as text, with numbers shortened and control characters escaped."""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else UNBOUNDED
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str) -> None:
    console().print(printable(text), soft_wrap=True)


def note(text: str, style: str | None = None) -> None:
    console(stderr=True).print(printable(text), style=style, soft_wrap=True)


def warn(warnings: Iterable[Mapping[str, Any]]) -> None:
    for warning in warnings:
        if warning.get("level") == "note":
            note(f"Note: {warning['message']}")
        else:
            note(f"Warning: {warning['message']}", style="yellow")


def print_json(value: object) -> None:
    """Print JSON in ASCII, which is the same in every terminal and encoding."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None).replace("\x7f", "\\u007f"))


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Column, Table

    cells = [list(row) for row in rows]
    numeric = [all(type(row[at]) in (int, float, type(None)) for row in cells) for at in range(len(titles))]
    columns = (
        Column(printable(title), justify="right" if right else "left", overflow="fold")
        for title, right in zip(titles, numeric, strict=True)
    )
    table = Table(*columns, box=None, pad_edge=False, show_header=any(titles))
    for row in cells:
        table.add_row(*map(printable, row))
    console().print(table)


def print_scores(columns: dict[str, dict[str, Any]]) -> None:
    """Print a row for each metric, and a column for each set of scores."""
    splits = {title: _flat(scores) for title, scores in columns.items()}
    names = {
        name: None for scores in splits.values() for name, value in scores.items() if isinstance(value, float)
    }
    if names:
        rows = ([name, *(scores.get(name) for scores in splits.values())] for name in names)
        print_table(["metric", *splits], rows)


def _flat(scores: dict[str, Any]) -> dict[str, Any]:
    """The scores, with those of each of several targets beside the others."""
    per_target = scores.get("per_target", {}).items()
    return scores | {
        f"{name} of {target}": value for target, own in per_target for name, value in own.items()
    }


def print_items(items: Iterable[Any], as_json: bool, cells: Callable[[Any], dict[str, object]]) -> None:
    if as_json:
        print_json({"items": list(items)})
    elif rows := list(map(cells, items)):
        print_table(list(rows[0]), (list(row.values()) for row in rows))
    else:
        note("There are none.")


def print_outcome(sentence: str, value: object, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)


def local_time(text: str) -> str:
    return datetime.fromisoformat(text).astimezone().strftime("%Y-%m-%d %H:%M")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[float, str, str], None]]:
    """Show a bar on a terminal. Yield a function of the fraction done and the words before and after it."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    before, after = (TextColumn(f"{{task.fields[{side}]}}", markup=False) for side in ("before", "after"))
    with Progress(
        *(before, BarColumn(30), TaskProgressColumn(), TimeElapsedColumn(), after),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task("", total=1, before="", after="")

        def advance(fraction: float, before: str, after: str) -> None:
            # Rich stops a full bar's clock for good, but each stage of a job fills it anew.
            done = min(fraction, 0.999)
            bar.update(task, completed=done, before=printable(before), after=printable(after), refresh=True)

        yield advance
