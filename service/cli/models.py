"""`modelkiln models`: a model's life after training."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from modelkiln.service.cli import streams, terminal
from modelkiln.service.cli.jobs import print_metrics
from modelkiln.service.cli.options import ListsByDefault, Reference
from modelkiln.service.cli.remote import AsJson, Yes, confirm, remote_command

if TYPE_CHECKING:
    from modelkiln.client import Client
    from modelkiln.client.shapes import Canary, Model, Version

Name = Annotated[str, typer.Argument(help="The model's name.")]
Alias = Annotated[str, typer.Argument(help="The alias, such as staging.")]
VersionReference = Annotated[str, typer.Argument(help="The version, as name:3 or name@staging.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="The file to write.", show_default="NAME-VERSION.FORMAT")
]
Format = Literal["onnx", "pickle"]
SUFFIXES: dict[str, Format] = {".onnx": "onnx", ".pickle": "pickle", ".pkl": "pickle", ".joblib": "pickle"}
SHOWN_INPUTS = 30
MAIN_METRICS = ("log_loss", "balanced_accuracy", "rmse", "mase")
REFITTED = "These figures come from before the model was fitted again on all rows."

app = typer.Typer(cls=ListsByDefault, help="List, try, promote, judge, roll back, export and delete models.")


@remote_command(app, "list")
def list_models(client: "Client", as_json: AsJson = False) -> None:
    """List the models."""
    terminal.print_items(
        client.models(),
        as_json,
        lambda model: {
            "name": model["name"],
            "versions": len(model["versions"]),
            "aliases": _aliases(model),
        },
    )


@remote_command(app)
def versions(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """List a model's versions, newest first."""
    aliases = client.model(name)["aliases"]
    terminal.print_items(
        client.versions(name),
        as_json,
        lambda version: {
            "version": version["version"],
            "aliases": ", ".join(alias for alias, at in aliases.items() if at == version["version"]),
            "algorithm": version["algorithm"],
            "test": _main_metrics(version),
            "warnings": ", ".join(
                dict.fromkeys(each["code"] for each in version["warnings"] if each["level"] == "serious")
            ),
            "created": terminal.local_time(version["created_at"]),
        },
    )


@remote_command(app)
def show(client: "Client", model: Reference, as_json: AsJson = False) -> None:
    """Show what a version takes and how well it did."""
    version = client.version(model)
    if as_json:
        terminal.print_json(version)
        return
    terminal.warn(version["warnings"])
    inputs = [
        f"{each['name']} ({'unused' if each.get('unused') else each.get('shape') or each['type']})"
        for each in version["inputs"]
    ]
    rest = [f"and {len(inputs) - SHOWN_INPUTS:,} more"] if len(inputs) > SHOWN_INPUTS else []
    facts: dict[str, Any] = {
        "version": f"{version['model']}:{version['version']}",
        "algorithm": version["algorithm"],
        "params": " ".join(
            f"{name}={terminal.printable(value)}"
            for name, value in version["params"].items()
            if value is not None
        ),
        "task": version["task"],
        "operations": ", ".join(version["operations"]),
        "inputs": ", ".join(inputs[:SHOWN_INPUTS] + rest),
        "target": version["target"] or ", ".join(version["targets"] or ()) or None,
        "classes": version["classes"],
        "costs": version["costs"],
        "created": terminal.local_time(version["created_at"]),
    }
    terminal.print_table(["", ""], (fact for fact in facts.items() if fact[1]))
    print_metrics(version["metrics"])
    if version["refit"]:
        terminal.say(REFITTED)


@remote_command(app)
def promote(client: "Client", model: VersionReference, as_json: AsJson = False) -> None:
    """Make a version live."""
    _set_alias(client, model, "live", as_json)


@remote_command(app)
def alias(client: "Client", model: VersionReference, alias: Alias, as_json: AsJson = False) -> None:
    """Point an alias at a version."""
    _set_alias(client, model, alias, as_json)


def _set_alias(client: "Client", model: str, alias: str, as_json: bool) -> None:
    if not re.search("[:@]", model):
        raise ValueError(f"Say which version, as in {model}:3. `modelkiln models versions` lists them.")
    version = client.version(model)
    _print_model(client.set_alias(version["model"], alias, version["version"]), as_json)


@remote_command(app)
def trial(
    client: "Client",
    model: Annotated[str, typer.Argument(help="name for its alias live, or name@staging.")],
    canary: Annotated[int | None, typer.Option(help="The version that answers a share of the calls.")] = None,
    share: Annotated[float | None, typer.Option(help="That share, such as 0.1.")] = None,
    shadow: Annotated[int | None, typer.Option(help="The version that also scores recorded calls.")] = None,
    as_json: AsJson = False,
) -> None:
    """Try versions on an alias's traffic. Without options, end its trials."""
    if ":" in model:
        raise ValueError("Name the model alone, and the version to try as --canary or --shadow.")
    if (canary is None) != (share is None):
        raise ValueError("--canary and --share go together, as in --canary 2 --share 0.1.")
    name, _, alias = model.partition("@")
    tried: Canary | None = None if canary is None or share is None else {"version": canary, "share": share}
    current = client.version(model)["version"]
    _print_model(client.set_alias(name, alias or "live", current, canary=tried, shadow=shadow), as_json)


@remote_command(app)
def unalias(client: "Client", name: Name, alias: Alias, as_json: AsJson = False) -> None:
    """Remove an alias."""
    client.delete_alias(name, alias)
    _print_model(client.model(name), as_json)


@remote_command(app)
def rollback(
    client: "Client",
    name: Name,
    from_version: Annotated[int | None, typer.Option("--from", help="Only if this version is live.")] = None,
    as_json: AsJson = False,
) -> None:
    """Move `live` back to where it last pointed."""
    _print_model(client.rollback(name, from_version), as_json)


@remote_command(app)
def export(
    client: "Client",
    model: Reference,
    output: Output = None,
    format: Annotated[
        Format | None, typer.Option(help="By default that of --output's ending, or else onnx.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Download a version as one file."""
    named = SUFFIXES.get(output.suffix.lower()) if output else None
    if format and named and format != named:
        raise ValueError(f"{output} would hold the {format} file. Change its ending, or --format.")
    format, version = format or named or "onnx", client.version(model)
    output = output or _default_file(version, format)
    if streams.is_terminal(output):
        raise ValueError("The file is not for a terminal. Name an --output, or redirect it.")
    with streams.written(output) as file:
        file.write(client.export(_reference(version), format))
    if output != streams.STANDARD:
        terminal.print_outcome(f"Wrote {_reference(version)} to {output}.", {"file": str(output)}, as_json)


@remote_command(app)
def report(client: "Client", model: Reference, output: Output = None) -> None:
    """Write a version's report, one HTML page."""
    version = client.version(model)
    output = output or _default_file(version, "html")
    with streams.written(output) as file:
        file.write(client.report(_reference(version)).encode())
    if output != streams.STANDARD:
        print(f"Wrote the report of {_reference(version)} to {output}.")


@remote_command(app)
def drift(client: "Client", model: Reference, as_json: AsJson = False) -> None:
    """Compare a version's recent traffic with its training rows."""
    found = client.drift(model)
    if as_json:
        terminal.print_json(found)
        return
    if found["enough_rows"]:
        terminal.print_table(list(found["columns"][0]), (list(each.values()) for each in found["columns"]))
    terminal.say(found["summary"])


@remote_command(app)
def delete(
    client: "Client",
    model: Annotated[str, typer.Argument(help="name for the whole model, or name:3 for one version.")],
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete a model, or one of its versions."""
    if re.search("[:@]", model):
        version = client.version(model)
        confirm(f"Delete {_reference(version)}", yes)
        client.delete_version(version["model"], version["version"])
    else:
        confirm(f"Delete {model} and its {len(client.model(model)['versions'])} version(s)", yes)
        client.delete_model(model)
    terminal.print_outcome(f"Deleted {model}.", {"deleted": model}, as_json)


def _reference(version: "Version") -> str:
    return f"{version['model']}:{version['version']}"


def _default_file(version: "Version", suffix: str) -> Path:
    """NAME-VERSION.SUFFIX in the working folder, which no name from the server can leave."""
    return Path(Path(f"{version['model']}-{version['version']}.{suffix}").name)


def _aliases(model: "Model") -> str:
    return ", ".join(f"{alias} is {at}{_trials(model, alias)}" for alias, at in model["aliases"].items())


def _trials(model: "Model", alias: str) -> str:
    if alias not in model["trials"]:
        return ""
    canary, shadow = model["trials"][alias]["canary"], model["trials"][alias]["shadow"]
    roles = [f"canary {canary['version']} on {100 * canary['share']:g}%"] if canary else []
    return f" ({', '.join([*roles, f'shadow {shadow}'] if shadow else roles)})"


def _main_metrics(version: "Version") -> str:
    test = version["metrics"]["test"] or {}
    return ", ".join(f"{name} {test[name]:.4g}" for name in MAIN_METRICS if test.get(name) is not None)


def _print_model(model: "Model", as_json: bool) -> None:
    terminal.print_outcome(f"{model['name']}: {_aliases(model) or 'no aliases'}.", model, as_json)
