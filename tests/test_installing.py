"""What install.py asks of pip, and an installation that only serves."""

import contextlib
import importlib.util
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.service import LINE, Service, ok, refused
from support.stores import answer_to, assert_holds, open_store

ROOT = Path(__file__).parents[1]
install = importlib.util.module_from_spec(
    importlib.util.spec_from_file_location("install", ROOT / "install.py")
)
install.__spec__.loader.exec_module(install)
COMMAND_LINE = "from modelkiln.service.cli import app; app()"


def closure(requirements):
    """The installed distributions that these requirements lead to, by name."""
    found, seen, waiting = {}, set(), [(Requirement(line), "") for line in requirements]
    while waiting:
        requirement, extra = waiting.pop()
        applies = not requirement.marker or requirement.marker.evaluate({"extra": extra})
        if applies and str(requirement) not in seen:
            seen.add(str(requirement))
            found[canonicalize_name(requirement.name)] = installed = distribution(requirement.name)
            needs = [Requirement(line) for line in installed.requires or ()]
            waiting += [(need, extra) for need in needs for extra in ("", *requirement.extras)]
    return found


def test_the_lock_holds_every_dependency_and_nothing_but_versions():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    locked = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    for requirement in map(Requirement, install.requirements("dev")):
        assert locked[canonicalize_name(requirement.name)] in requirement.specifier


@pytest.mark.parametrize(
    ("arguments", "machine", "cpu_torch", "runtime"),
    [
        ("full", "", True, "onnxruntime"),
        ("full", "index", False, "onnxruntime"),
        ("full", "gpu", False, "onnxruntime"),
        ("full --cuda", "", False, "onnxruntime-gpu"),
        ("dev", "gpu onnxruntime-gpu", False, "onnxruntime-gpu"),
        ("serve", "", False, "onnxruntime"),
    ],
)
def test_the_builds_suit_the_machine(monkeypatch, arguments, machine, cpu_torch, runtime):
    calls, present = [], machine.split()
    monkeypatch.setattr(sys, "argv", ["install.py", *arguments.split()])
    monkeypatch.setattr(install, "pip", lambda *call: calls.append(call))
    monkeypatch.setattr(install, "has_gpu", lambda: "gpu" in present)
    monkeypatch.setattr(install, "pip_has_own_index", lambda: "index" in present)
    monkeypatch.setattr(install, "is_installed", present.__contains__)
    for step in "remove_unused", "compile_bytecode":
        monkeypatch.setattr(install, step, lambda: None)
    install.main()
    assert any(install.TORCH_CPU_INDEX in call for call in calls) == cpu_torch
    assert [install.name_of(each) for each in calls[-1] if each.startswith("onnxruntime")] == [runtime]


def test_the_client_and_the_command_line_import_only_what_windows_gets():
    marked = [each for each in map(Requirement, install.requirements("full")) if each.marker]
    absent = {each.name for each in marked if not each.marker.evaluate({"sys_platform": "win32"})}
    assert {"uvloop", "torch"} <= absent
    code = (
        f"import os, sys; sys.modules.update(dict.fromkeys({[*absent, 'simdjson']})); "
        "del os.fork, os.nice; "
        "import modelkiln.client, modelkiln.service.cli.chunks, modelkiln.training.__main__; " + COMMAND_LINE
    )
    assert "predict" in subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)


@pytest.fixture(scope="module")
def serving_python(tmp_path_factory):
    """A new environment with the `serve` set alone. Its files are links to ours, which spares a download."""
    folder = tmp_path_factory.mktemp("serve")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    found = closure(install.requirements("serve"))
    assert not found.keys() & {"torch", "scikit-learn", "scipy", "pandas"}
    for installed in *found.values(), distribution("modelkiln"):
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            with contextlib.suppress(FileExistsError):  # a namespace that several share
                (packages / top).symlink_to(installed.locate_file(top))
    return folder / "bin/python"


def test_an_installation_that_only_serves_answers_as_a_full_one_did(serving_python, tmp_path):
    shutil.unpack_archive(max((ROOT / "tests/stores").glob("*.zip")), tmp_path)
    kept = json.loads((tmp_path / "answers.json").read_text())
    service = Service(tmp_path, answer_days=100_000)
    service.command[:1] = [serving_python, "-P", "-c", COMMAND_LINE]
    service.http.headers["Authorization"] = f"Bearer {kept['key']}"
    with service:
        for request, answer in kept["calls"]:
            assert_holds(answer_to(service, request), answer)

        refused(service.submit(**LINE), 503, "only serves", "`modelkiln worker`")
        with open_store(service.data_dir) as store:
            store.workers.beat("elsewhere", cuda=False)
        assert ok(service.submit(wait=0, **LINE), 202)["status"] == "queued"


def test_every_module_of_the_service_imports_there_and_a_worker_says_why_it_cannot_run(serving_python):
    sources = [path for folder in ("models", "service") for path in (ROOT / folder).rglob("*.py")]
    parts = [path.relative_to(ROOT).with_suffix("").parts for path in sources]
    modules = [
        ".".join(["modelkiln", *each]) for each in parts if not {"migrations", "client", "__init__"} & {*each}
    ]
    code = f"import {', '.join(modules)}; {COMMAND_LINE}"
    ended = subprocess.run([serving_python, "-P", "-c", code, "worker"], capture_output=True, text=True)
    assert ended.stderr.startswith("This installation of modelkiln only serves")
    assert ended.returncode == 1
