"""Trains sample models through the API, as a user would, and prints calls to try."""

import json
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import httpx

from modelkiln.service.processes.programs import training_program

FLOWER = {"sepal_length": 5.1, "sepal_width": 3.5, "petal_length": 1.4, "petal_width": 0.2}


class DemoModel(NamedTuple):
    """A file, the fields that train on it, and curl's arguments for a call to try."""

    file: str
    fields: dict[str, str]
    curl: list[str]


def demo_models(url: str, files: Path) -> list[DemoModel]:
    def ask(route: str, **body: object) -> list[str]:
        return ["--json", json.dumps(body), f"{url}/{route}"]

    as_picture = ["-H", "Accept: image/png", "-o", str(files / "drawn.png")]
    return [
        DemoModel(
            "iris.csv", {"model": "iris", "target": "species"}, ask("predict", model="iris", inputs=[FLOWER])
        ),
        DemoModel(
            "iris.csv",
            {"model": "iris-pca", "algorithm": "pca", "ignore": "species"},
            ask("project", model="iris-pca", inputs=[FLOWER], reconstruct=True),
        ),
        DemoModel(
            "digits.npz",
            {"model": "digits", "algorithm": "lenet"},
            ["-F", f"file=@{files / 'seven.png'}", f"{url}/predict?model=digits"],
        ),
        DemoModel(
            "digits.npz",
            {"model": "digits-gan", "algorithm": "gan", "target": "label"},
            [*as_picture, *ask("sample", model="digits-gan", n=64)],
        ),
        DemoModel(
            "sales.csv",
            {
                "model": "sales",
                "algorithm": "forecast",
                "target": "sold",
                "order_by": "day",
                "group_by": "shop",
            },
            ask("forecast", model="sales", horizon=2, coverage=0.9),
        ),
    ]


def run_demo(url: str, files: Path) -> None:
    subprocess.run(training_program("demo-data", str(files)), check=True)
    print(f"Wrote sample files to {files}/", flush=True)
    with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:
        for demo in demo_models(url, files):
            print(f"\n{demo.fields['model']}, from {demo.file}: ", end="", flush=True)
            try:
                outcome = _train(client, demo, files)
            except httpx.TransportError:  # the server was stopped
                return
            print(f"{outcome}\n  {shlex.join(['curl', *demo.curl])}", flush=True)
    print(f"\nThe demo is ready. The console is at {url}, and the API at /docs. Ctrl-C stops it.", flush=True)


def _train(client: httpx.Client, demo: DemoModel, files: Path) -> str:
    if client.get(f"/models/{demo.fields['model']}").is_success:
        return "already trained"
    upload = {"file": (files / demo.file).read_bytes()}
    reply = client.post("/train", params={"wait": 600}, data=demo.fields, files=upload)
    if reply.status_code != httpx.codes.CREATED:
        return f"not ready: {reply.json().get('detail', 'its job is still running')}"
    test = reply.json()["metrics"]["test"] or {}
    if "mase" in test:
        baseline = reply.json()["metrics"]["baseline"]["mase"]
        return f"a MASE of {test['mase']:.2f} in its backtests, where repeating last week has {baseline:.2f}"
    return f"{test['accuracy']:.1%} right on its test rows" if "accuracy" in test else "trained"
