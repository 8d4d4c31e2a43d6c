import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from modelkiln.models.common.settings import Settings
from modelkiln.training.demo_data import write_demo_files

ROOT = Path(__file__).parents[1]
PAGES = [page for folder in (".", "docs", "examples") for page in sorted((ROOT / folder).glob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def test_every_setting_is_documented():
    named = set(re.findall(r"MODELKILN_\w+", "".join(map(text, PAGES))))
    assert {f"MODELKILN_{name.upper()}" for name in Settings.model_fields} - named == set()


def test_the_readme_lists_every_page():
    readme = text(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def commands(page, languages):
    """Each command of a page, with the output that the page shows for it. A `sh` block shows none."""
    for language, block in re.findall(rf"^```({languages})\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL):
        if language == "sh":
            yield block, "…"
        else:  # A command goes on over the indented lines that follow it.
            yield from re.findall(r"^\$ (.*\n(?:    .*\n)*)((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def follow(steps, api, folder):
    """Run the commands as a reader would. Each output has to be the one shown, where `…` is anything."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MODELKILN_URL": api.url, "no_proxy": "*"}
    for command, shown in steps:
        script = command.replace("localhost:8000", f"127.0.0.1:{api.port}").replace("curl ", "curl -s ")
        done = subprocess.run(
            ["bash", "-e", "-c", script],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        pattern = ".*".join(map(re.escape, "".join(shown.split()).split("…")))
        assert done.returncode == 0, f"{command}{done.stdout}"
        assert re.fullmatch(pattern, "".join(done.stdout.split())), f"{command}{done.stdout}"


def test_the_readmes_calls_give_the_answers_that_it_shows(api, tmp_path):
    write_demo_files(tmp_path / "modelkiln-demo")
    steps = list(commands(ROOT / "README.md", "console"))
    assert len(steps) == 2
    follow(steps, api, tmp_path)


def test_the_tutorial_runs_as_it_is_written(api, tmp_path):
    page = ROOT / "docs/tutorial.md"
    steps = list(commands(page, "sh|console"))
    assert len(steps) == text(page).count("\n$ ") + text(page).count("```sh")
    follow(steps, api, tmp_path)
    tested = api.get("/models/customers/versions/1")["metrics"]["test"]
    assert tested["accuracy"] == pytest.approx(0.79, abs=0.04)
    assert tested["roc_auc"] == pytest.approx(0.84, abs=0.04)
    assert api.get("/models/customers/versions/4/comparison", against=3)["rows"] == 1000
    assert api.get("/models/customers")["trials"] == {}
