"""Options that several commands take, and their text as the API's values."""

import contextlib
import functools
import inspect
import json
import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

Command = Callable[..., None]
Reference = Annotated[str, typer.Argument(help="name (its live version), name:3 or name@staging.")]
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]


def in_panel(panel: str) -> Callable[..., Any]:
    """Return a `typer.Option` whose options stand in that panel of the help."""
    return lambda help, *names, **rest: typer.Option(*names, help=help, rich_help_panel=panel, **rest)


def without_none(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def parse_value(text: str) -> Any:
    """Read text as JSON where it is JSON, so that 10 is a number and rbf needs no quotes."""
    for read in json.loads, float:
        try:
            value = read(text)
        except ValueError:
            continue
        return text if isinstance(value, float) and not math.isfinite(value) else value
    return {"True": True, "False": False, "None": None}.get(text, text)


def parse_pairs(
    texts: list[str] | None, flag: str, read: Callable[[str], Any] = parse_value
) -> dict[str, Any] | None:
    """Merge texts into one dictionary. Each is NAME=VALUE, or a JSON object."""
    found: dict[str, Any] = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        whole = parse_value(text)
        if isinstance(whole, dict):
            found |= whole
        elif name.strip() and not text.lstrip().startswith("{"):
            found[name.strip()] = read(value.strip())
        else:
            raise ValueError(f"{flag} takes NAME=VALUE or a JSON object, and {text!r} is neither.")
    return found or None


def parse_list(texts: list[str] | None, separator: str | None = ",") -> list[Any] | None:
    """Join texts into one list. Each is items with a separator between, or a JSON list."""
    found: list[Any] = []
    for text in texts or ():
        whole = parse_value(text)
        if isinstance(whole, list):
            found += whole
        else:
            found += text.split(separator) if separator else [text]
    return [item.strip() if isinstance(item, str) else item for item in found] or None


_reading = in_panel("How to read the file")


@contextlib.contextmanager
def _read_options(
    delimiter: Annotated[str | None, _reading("What separates cells: a character, tab or space.")] = None,
    quote: Annotated[str | None, _reading("The character around cells, or none.")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark.")] = None,
    encoding: Annotated[str | None, _reading("One other than UTF-8, UTF-16 or Windows-1252.")] = None,
    header: Annotated[bool | None, _reading("Whether a row of names comes first.")] = None,
    sheet: Annotated[str | None, _reading("The sheet of a workbook.")] = None,
    day_first: Annotated[
        bool | None, _reading("Whether 03/04/2026 is in April.", "--day-first/--month-first")
    ] = None,
    year_first: Annotated[
        bool | None, _reading("Whether 26-04-03 is in 2026.", "--year-first/--year-last")
    ] = None,
    latest_year: Annotated[int | None, _reading("The latest year that two digits may mean.")] = None,
    missing: Annotated[list[str] | None, _reading("A value that stands for none. May repeat.")] = None,
    types: Annotated[
        list[str] | None, _reading("A column's type, as zip=category. May repeat.", "--type", "--types")
    ] = None,
) -> Iterator[dict[str, Any]]:
    options = dict(locals())
    placeholders = parse_list(missing, separator=None)  # a comma may be a decimal mark
    options["missing"] = placeholders and list(map(str, placeholders))
    options["types"] = parse_pairs(types, "--type", str)
    yield without_none(**options)


def inject(command: Command, name: str, provider: Callable[..., Any]) -> Command:
    """Fill a command's parameter from a context manager, whose own parameters become options."""
    own, added = inspect.signature(command).parameters, inspect.signature(provider).parameters

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        with provider(**{option: options.pop(option) for option in added}) as value:
            command(**{name: value}, **options)

    parameters = [parameter for parameter in (own | added).values() if parameter.name != name]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def with_read_options(command: Command) -> Command:
    """Give a command the options that say how to read a file, as its `reading`."""
    return inject(command, "reading", _read_options)


class ListsByDefault(TyperGroup):
    """`modelkiln models` is `modelkiln models list`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] != "--help")
        return super().parse_args(ctx, ["list", *args] if bare else args)
