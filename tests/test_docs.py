import re
import subprocess
from pathlib import Path

import pytest

from modelkiln.models.common.settings import Settings
from modelkiln.training.demo_data import write_demo_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]


def text(page):
    return page.read_text(encoding="utf-8")


def test_every_setting_is_documented():
    named = set(re.findall(r"MODELKILN_\w+", "".join(map(text, PAGES))))
    assert {f"MODELKILN_{name.upper()}" for name in Settings.model_fields} - named == set()


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text(PAGES[0])] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_readmes_calls_give_the_answers_that_it_shows(api, tmp_path):
    write_demo_files(tmp_path / "modelkiln-demo")
    calls = re.findall(r"^\$ (curl .*?')\n(\{.*?)\n(?:\n|```)", text(PAGES[0]), re.MULTILINE | re.DOTALL)
    assert len(calls) == 2
    for command, shown in calls:
        command = command.replace("localhost:8000", f"127.0.0.1:{api.port}")
        answer = subprocess.check_output(f"{command} -s --noproxy '*'", shell=True, cwd=tmp_path, text=True)
        for piece in re.sub(r"\s", "", shown).split("…"):
            assert piece in re.sub(r"\s", "", answer)
