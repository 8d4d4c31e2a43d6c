"""Writes a small store, with its answers, for every later version to be tested on.

From `tests/`: python -m stores.write stores/NAME.zip. A file that is here is never written again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from sklearn.datasets import load_digits

from support.encoders import TEXT, messages
from support.service import LINE, Service, command, npz, ok
from support.stores import answer_to

TABLE = "size,colour,picked,kind\n" + "".join(
    f"{row % 11 or ''},{['red', 'green', 'NA'][row % 3]},2026-01-{row % 28 + 1:02},{'ab'[row % 11 > 5]}\n"
    for row in range(60)
)
ROW = {"size": 3, "colour": "red", "picked": "2026-01-09"}
SALES = [
    {"shop": shop, "day": f"2026-01-{day:02}", "sold": size + day % 7 + day % 3}
    for shop, size in (("north", 10), ("south", 50))
    for day in range(1, 32)
]
TRIALS = {"version": 1, "canary": {"version": 2, "share": 0}, "shadow": 2}


def fill(service):
    """The requests whose answers have to stay."""
    digits = load_digits()
    table = service.upload(TABLE.encode())["id"]
    images = service.upload(npz(x=digits.images[:100].astype("uint8"), y=digits.target[:100] % 2))["id"]
    for algorithm in "logistic", "svm":
        job = service.train(model="kinds", dataset=table, algorithm=algorithm, target="kind")
    ok(service.http.put("/models/kinds/aliases/first", json={"version": 1}))
    ok(service.http.post("/models/copy/versions", files={"file": service.artifact(job)}), 201)
    service.train(model="axes", dataset=table, algorithm="pca", ignore=["kind", "picked"])
    service.train(model="mixture", dataset=table, algorithm="gaussian_mixture", ignore=["kind", "picked"])
    tiny = {"epochs": 1, "channels": [2, 2], "hidden": [4]}
    service.train(model="digits", dataset=images, algorithm="lenet", params=tiny)
    ok(service.http.put("/models/kinds/aliases/tried", json=TRIALS))
    service.call("/predict", "kinds@tried", inputs=[ROW | {"who": who} for who in ("007", 8)], id="who")
    ok(service.http.post("/models/kinds/outcomes", json={"outcomes": [{"id": "007", "actual": "a"}]}))
    service.train(model="trees", dataset=table, algorithm="gradient_boosting", target="kind")
    service.train(
        model="sales", rows=SALES, algorithm="forecast", target="sold", order_by="day", group_by="shop"
    )
    texts = [{"text": text, "topic": topic} for text, topic in zip(*messages(40), strict=True)]
    encoded = {"types": {"text": "text"}, "preprocess": {"encoder": TEXT}}
    service.train(model="topics", rows=texts, algorithm="logistic", target="topic", **encoded)
    scored = ok(service.http.post("/score?wait=240", json={"model": "trees", "dataset": table}), 201)
    paths = (
        f"/jobs/{scored['id']}",
        f"/jobs/{scored['id']}/result",
        "/models",
        "/models/kinds/versions",
        f"/datasets/{table}",
        f"/datasets/{images}",
        f"/jobs/{job['id']}",
    )
    return [
        *({"method": "GET", "url": path} for path in paths),
        *(
            {"method": "POST", "url": url, "json": body}
            for url, body in [
                *(
                    ("/predict", {"model": name, "inputs": [ROW]})
                    for name in ("kinds", "kinds@first", "copy", "trees")
                ),
                ("/predict", {"model": "digits", "inputs": digits.images[:2].tolist()}),
                ("/predict", {"model": "topics", "inputs": [{"text": "my cat and dog"}]}),
                ("/forecast", {"model": "sales", "horizon": 2, "coverage": 0.8, "past": 2}),
                ("/models/kinds/outcomes", {"outcomes": [{"id": 8, "actual": "b"}]}),
                ("/project", {"model": "axes", "inputs": [{"size": 3, "colour": "red"}]}),
                ("/sample", {"model": "mixture", "n": 2, "seed": 1}),
            ]
        ),
        {"method": "GET", "url": "/models/kinds/versions/2/performance"},
    ]


def main(target):
    assert not target.exists()
    with tempfile.TemporaryDirectory() as temporary:
        with Service(folder := Path(temporary)) as service:
            calls = [(request, answer_to(service, request)) for request in fill(service)]
        with Service(folder, "--no-worker") as service:
            waiting = ok(service.submit(wait=0, model="waiting", **LINE), 202)
        key = command("keys", "create", "--scope", "admin", data_dir=service.data_dir).stdout.strip()
        (folder / "answers.json").write_text(json.dumps({"calls": calls, "waiting": waiting, "key": key}))
        service.log.unlink()
        (service.data_dir / "reserve").unlink()
        for working in "locks", "scratch":
            shutil.rmtree(service.data_dir / working)
        shutil.make_archive(target.with_suffix(""), "zip", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
