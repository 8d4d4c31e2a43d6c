"""pyproject.toml against the source: an editable install would hide what it leaves out."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
MODULES = [path for folder in ("models", "service", "training") for path in (ROOT / folder).rglob("*.py")]


def test_every_folder_of_source_is_packaged():
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in MODULES}
    expected = {f"modelkiln.{folder.replace('service.client', 'client')}" for folder in folders}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == expected


def test_every_imported_library_is_declared():
    declared = {re.match(r"[\w-]+", line)[0] for line in PROJECT["project"]["dependencies"]}
    statement = re.compile(r"^ *(?:import (\w+)[\w. ]*$|from (\w+)[\w.]* import )", re.MULTILINE)
    imported = {"".join(names) for path in MODULES for names in statement.findall(path.read_text())}
    providers = packages_distributions()
    undeclared = [
        name
        for name in imported - sys.stdlib_module_names - {"modelkiln"}
        if not declared & {provider.lower().replace("_", "-") for provider in providers.get(name, [name])}
    ]
    assert not undeclared
