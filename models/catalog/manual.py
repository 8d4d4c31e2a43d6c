"""The manual's reference of the catalog: `python -m modelkiln.models.catalog.manual docs/algorithms.md`."""

import json
import sys
from pathlib import Path
from typing import Any

from modelkiln.models.catalog import CATALOG

MARKER = "<!-- The rest is generated: python -m modelkiln.models.catalog.manual docs/algorithms.md -->"
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def refreshed(page: str) -> str:
    """The page with everything after the marker written anew."""
    lines = [page.partition(MARKER)[0] + MARKER, "", "## Reference", ""]
    lines += [_row("Algorithm", "Tasks", "Operations", "Data", "`weight`"), _row(*["---"] * 5)]
    for name, entry in CATALOG.items():
        spec = entry().feature_spec
        data = "traces" if spec.traces else "tables, images" if spec.takes_tables else "images"
        data = "series" if "forecasting" in entry.tasks else data
        abilities = ", ".join(entry.tasks), ", ".join(entry.operations), data
        lines.append(_row(f"[`{name}`](#{name})", *abilities, "yes" if entry.weighs_rows else "no"))
    for name, entry in CATALOG.items():
        schema = entry.model_json_schema()
        lines += ["", f"### {name}", "", schema["description"]]
        if schema["properties"]:
            lines += ["", _row("Parameter", "Values", "Default", "Meaning"), _row(*["---"] * 4)]
        for field, facts in schema["properties"].items():
            default = "" if facts["default"] is None else f"`{json.dumps(facts['default'])}`"
            lines.append(_row(f"`{field}`", _values(facts), default, facts.get("description", "")))
    return "\n".join(lines) + "\n"


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return "; or ".join(_values(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if schema["type"] == "array":
        return f"list, each {_values(schema['items'])}"
    # Bounds from a million up only keep the arithmetic finite.
    bounds = [f"{sign} {schema[key]:g}" for key, sign in BOUNDS.items() if abs(schema.get(key, 1e6)) < 1e6]
    return f"{schema['type']} {', '.join(bounds)}".strip()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
