import re
from pathlib import Path

import pytest

from modelkiln.models.catalog import CATALOG, manual
from modelkiln.models.jobs.recipe import Preprocess, Recipe

ROOT = Path(__file__).parents[3]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_reference_of_algorithms_is_current():
    assert page("algorithms.md") == manual.refreshed(page("algorithms.md")), manual.MARKER


@pytest.mark.parametrize("entry", CATALOG.values())
def test_every_parameter_is_described(entry):
    assert [
        name for name, facts in entry.model_json_schema()["properties"].items() if "description" not in facts
    ] == []


def test_every_field_and_warning_of_training_is_in_the_manual():
    files = [*(ROOT / "training").rglob("*.py"), *(ROOT / "models" / "jobs").glob("*.py")]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    codes = re.findall(r'(?:\.warn\(\s*|Notice\(code=)"(\w+)"', source)
    assert "target_leak" in codes
    names = {*codes, *Recipe.model_fields, *Preprocess.model_fields}
    assert {name for name in names if f"`{name}`" not in page("training.md")} == set()
