"""Trains sample models through the API, as a user would, and prints calls to try."""

import json
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import httpx

from modelkiln.service.processes.programs import training_program

FLOWER = {"sepal_length": 5.1, "sepal_width": 3.5, "petal_length": 1.4, "petal_width": 0.2}


class Sample(NamedTuple):
    file: str
    fields: dict[str, str]
    curl: list[str]


def samples(url: str, files: Path) -> list[Sample]:
    def ask(route: str, **body: object) -> list[str]:
        return ["--json", json.dumps(body), f"{url}/{route}"]

    return [
        Sample(
            "iris.csv", {"model": "iris", "target": "species"}, ask("predict", model="iris", inputs=[FLOWER])
        ),
        Sample(
            "iris.csv",
            {"model": "iris-pca", "algorithm": "pca", "ignore": "species"},
            ask("project", model="iris-pca", inputs=[FLOWER], reconstruct=True),
        ),
        Sample(
            "digits.npz",
            {"model": "digits", "algorithm": "lenet"},
            ["-F", f"file=@{files / 'seven.png'}", f"{url}/predict?model=digits"],
        ),
        Sample(
            "digits.npz",
            {"model": "digits-gan", "algorithm": "gan", "target": "label"},
            [
                "-H",
                "Accept: image/png",
                "-o",
                str(files / "drawn.png"),
                *ask("sample", model="digits-gan", n=64),
            ],
        ),
    ]


def run_demo(url: str, files: Path) -> None:
    subprocess.run(training_program("demo-data", str(files)), check=True)
    print(f"Wrote sample files to {files}/", flush=True)
    with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:
        for sample in samples(url, files):
            print(f"\n{sample.fields['model']}, from {sample.file}: ", end="", flush=True)
            try:
                outcome = _train(client, sample, files)
            except httpx.TransportError:  # the server was stopped
                return
            print(f"{outcome}\n  {shlex.join(['curl', *sample.curl])}", flush=True)
    print(f"\nThe demo is ready. The console is at {url}, and the API at /docs. Ctrl-C stops it.", flush=True)


def _train(client: httpx.Client, sample: Sample, files: Path) -> str:
    if client.get(f"/models/{sample.fields['model']}").is_success:
        return "already trained"
    upload = {"file": (files / sample.file).read_bytes()}
    reply = client.post("/train", params={"wait": 600}, data=sample.fields, files=upload)
    if reply.status_code != httpx.codes.CREATED:
        return f"not ready: {reply.json().get('detail', 'its job is still running')}"
    test = reply.json()["metrics"]["test"] or {}
    return f"{test['accuracy']:.1%} right on its test rows" if "accuracy" in test else "trained"
