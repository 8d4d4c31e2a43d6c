"""The figures that have been measured, each set with the machine that it comes from."""

import json
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.serving.paths import RESULTS


def save(name, figures):
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = found[1].replace("(R)", "") if found else platform.machine()
    machine = f"{processor}, Python {platform.python_version()}, ONNX Runtime {version('onnxruntime')}"
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps({"machine": machine, "figures": figures}))


def saved(name):
    """The figures and their machine, or None."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None
