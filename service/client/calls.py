"""The API's routes as methods."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Literal, Self, Unpack, cast

import httpx

from modelkiln.client import payloads, shapes
from modelkiln.client.connection import RECONNECT_SECONDS, Connection, path
from modelkiln.client.errors import JobFailed, Refused
from modelkiln.client.payloads import JSON, NPY, Data, File
from modelkiln.client.shapes import Dataset, Job, Model, Version

DEFAULT_URL = "http://127.0.0.1:8000"
RESULT_MEDIA = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
UNFINISHED = ("queued", "running")
PAGE, POLL_SECONDS = 50, 20


def _is_outcome(row: object) -> bool:
    return isinstance(row, dict) and row.keys() == {"id", "actual"}


class Client:
    """A modelkiln service. `url` and `key` default to MODELKILN_URL and MODELKILN_KEY.

    `timeout` is the seconds that the server may stay silent. `patience` is the seconds for which a call is
    tried again while the server is busy or restarting. A `reference` is `name`, `name:3` or `name@staging`.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, timeout: float = 600, patience: float = 60
    ) -> None:
        url, key = url or os.getenv("MODELKILN_URL") or DEFAULT_URL, key or os.getenv("MODELKILN_KEY")
        self._api, self._poll = Connection(url, key, timeout, patience), min(POLL_SECONDS, timeout / 2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._api.close()

    @property
    def url(self) -> str:
        return self._api.url

    def openapi(self) -> dict[str, Any]:
        return dict(self._api.json("GET", "/openapi.json"))

    def algorithms(self) -> list[dict[str, Any]]:
        return list(self._api.json("GET", "/algorithms")["items"])

    def encoders(self) -> list[dict[str, Any]]:
        """The pretrained encoders that `preprocess={"encoder": name}` may name."""
        return list(self._api.json("GET", "/encoders")["items"])

    def upload(
        self,
        data: Data,
        labels: Data | None = None,
        *,
        name: str | None = None,
        **options: Unpack[shapes.UploadOptions],
    ) -> Dataset:
        """Store a dataset. `labels`, one for each row, become the column `label`."""
        return cast(Dataset, self._post_data("/datasets", data, labels, {"name": name, **options}))

    def datasets(self) -> Iterator[Dataset]:
        return self._api.items("/datasets", PAGE)

    def dataset(self, id_or_name: str) -> Dataset:
        return cast(Dataset, self._api.json("GET", path("datasets", id_or_name)))

    def delete_dataset(self, id_or_name: str) -> None:
        self._api.send("DELETE", path("datasets", id_or_name))

    def train(
        self,
        model: str,
        data: Data | None = None,
        labels: Data | None = None,
        *,
        wait: bool = True,
        idempotency_key: str | None = None,
        **options: Unpack[shapes.TrainOptions],
    ) -> Job:
        """Train a new version on `data`, or on a stored `dataset`. Raises JobFailed unless `wait` is off."""
        # With a key, a request that is sent again cannot queue a second job.
        headers = {"Idempotency-Key": idempotency_key or os.urandom(16).hex()}
        fields = {"model": model, **options}
        if data is None and labels is None:
            job = self._api.parsed(self._post_json("/train", fields, headers))
        else:
            job = self._post_data("/train", data, labels, fields, headers=headers, repeatable=True)
        return self.wait(job["id"]) if wait else cast(Job, job)

    def plan(self, model: str, **options: Unpack[shapes.TrainOptions]) -> shapes.Plan:
        """What `train` would make of these options and their stored `dataset`. Nothing is queued."""
        reply = self._post_json("/train/plan", {"model": model, **options}, {})
        return cast(shapes.Plan, self._api.parsed(reply))

    def score(
        self,
        reference: str,
        data: Data | None = None,
        *,
        wait: bool = True,
        idempotency_key: str | None = None,
        **options: Unpack[shapes.ScoreOptions],
    ) -> Job:
        """Score `data` of any length, or a stored `dataset`, in a job whose `result` holds the answers."""
        headers = {"Idempotency-Key": idempotency_key or os.urandom(16).hex()}
        fields = {"model": reference, **options}
        if not fields.pop("monitor", True):
            headers["Modelkiln-Monitor"] = "off"
        if data is None:
            job = self._api.parsed(self._post_json("/score", fields, headers))
        else:
            job = self._post_data("/score", data, None, fields, headers=headers, repeatable=True)
        return self.wait(job["id"]) if wait else cast(Job, job)

    def result(self, job_id: str, format: shapes.ResultFormat = "csv") -> bytes:
        """The answers of a job that scored, as a file's content."""
        return b"".join(self.stream_result(job_id, format))

    def stream_result(self, job_id: str, format: shapes.ResultFormat = "csv") -> Iterator[bytes]:
        """The same piece by piece, so that a long one is never in memory."""
        if format not in RESULT_MEDIA:
            raise ValueError(f"A result comes as csv or parquet, and not as {format!r}.")
        return self._api.download(path("jobs", job_id, "result"), RESULT_MEDIA[format])

    def jobs(self) -> Iterator[Job]:
        return self._api.items("/jobs", PAGE)

    def job(self, job_id: str) -> Job:
        return cast(Job, self._api.json("GET", path("jobs", job_id)))

    def job_request(self, job_id: str) -> dict[str, Any]:
        """The fields that a job was sent. `train(**fields)` sends a training again."""
        return dict(self._api.json("GET", path("jobs", job_id, "request"))["fields"])

    def wait(self, job_id: str, timeout: float = float("inf")) -> Job:
        """Wait for a job to succeed. Raises JobFailed, or TimeoutError, after which the job goes on."""
        deadline = time.monotonic() + timeout
        while True:
            seconds = max(0, min(self._poll, deadline - time.monotonic()))
            job: Job = self._api.json("GET", path("jobs", job_id), params={"wait": f"{seconds:.3f}"})
            if job["status"] == "succeeded":
                return job
            if job["status"] not in UNFINISHED:
                raise JobFailed(job)
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Job {job_id} is still {job['status']} after {timeout:g} s.")

    def events(self, job_id: str) -> Iterator[Job]:
        """The job each time that it changes, up to its last state. A broken stream is resumed."""
        last = None
        while True:
            for event_id, job in self._api.events(path("jobs", job_id, "events"), "job", last):
                last = event_id
                yield job
                if job["status"] not in UNFINISHED:
                    return
            time.sleep(RECONNECT_SECONDS)

    def cancel(self, job_id: str) -> Job:
        return cast(Job, self._api.json("POST", path("jobs", job_id, "cancel")))

    def delete_job(self, job_id: str) -> None:
        """Delete a job that has ended. The version that it published stays."""
        self._api.send("DELETE", path("jobs", job_id))

    def predict(
        self, reference: str, inputs: Data, **options: Unpack[shapes.PredictOptions]
    ) -> shapes.Predictions:
        return cast(shapes.Predictions, self._api.parsed(self.ask("predict", reference, inputs, **options)))

    def evaluate(
        self, reference: str, data: Data | None = None, **options: Unpack[shapes.EvaluateOptions]
    ) -> shapes.Evaluation:
        """Measure a version on `data` that holds the true values, or on a stored `dataset`."""
        fields = {"model": reference, **options}
        if data is None:
            return cast(shapes.Evaluation, self._api.parsed(self._post_json("/evaluate", fields, {})))
        return cast(shapes.Evaluation, self._post_data("/evaluate", data, None, fields, repeatable=True))

    def project(
        self, reference: str, inputs: Data, **options: Unpack[shapes.ProjectOptions]
    ) -> shapes.Projections:
        return cast(shapes.Projections, self._api.parsed(self.ask("project", reference, inputs, **options)))

    def sample(
        self, reference: str, n: int = 1, *, seed: int | None = None, label: shapes.Label | None = None
    ) -> shapes.Samples:
        reply = self.ask("sample", reference, n=n, seed=seed, label=label)
        return cast(shapes.Samples, self._api.parsed(reply))

    def forecast(
        self,
        reference: str,
        history: Data | None = None,
        future: Data | None = None,
        **options: Unpack[shapes.ForecastOptions],
    ) -> shapes.Forecasts:
        """The next values of each series. `history` has newer rows, and `future` the columns known ahead."""
        reply = self.ask("forecast", reference, history=history, future=future, **options)
        return cast(shapes.Forecasts, self._api.parsed(reply))

    def ask(
        self,
        operation: str,
        reference: str,
        inputs: Any = None,
        *,
        accept: str = JSON,
        monitor: bool = True,
        **options: Any,
    ) -> httpx.Response:
        """Call `predict`, `project`, `sample` or `forecast` for an answer in any format, such as CSV."""
        route, fields, headers = path(operation), {"model": reference, **options}, {"Accept": accept}
        if not monitor:
            headers["Modelkiln-Monitor"] = "off"
        if operation == "forecast":
            tables = {name: fields.pop(name, None) for name in ("history", "future")}
            given = {name: rows for name, rows in tables.items() if rows is not None}
            if any(map(payloads.is_file, given.values())):
                with ExitStack() as stack:
                    files = [payloads.file_part(name, rows, stack) for name, rows in given.items()]
                    form = payloads.as_text(fields)
                    return self._api.send(
                        "POST", route, repeatable=True, data=form, files=files, headers=headers
                    )
            fields |= {name: payloads.as_rows(rows) for name, rows in given.items()}
        rows = None
        if inputs is not None:
            rows = [inputs] if payloads.is_file(inputs) else payloads.as_rows(inputs)
        request: dict[str, Any] = {"repeatable": True, "params": payloads.as_text(fields), "headers": headers}
        if hasattr(rows, "dtype"):
            headers["Content-Type"] = NPY
            return self._api.send("POST", route, content=payloads.npy(rows), **request)
        if isinstance(rows, list) and rows and all(map(payloads.is_file, rows)):
            with ExitStack() as stack:
                files = [payloads.file_part("file", file, stack) for file in rows]
                return self._api.send("POST", route, files=files, **request)
        return self._post_json(route, fields | {"inputs": rows}, headers)

    def models(self) -> Iterator[Model]:
        return self._api.items("/models", PAGE)

    def model(self, name: str) -> Model:
        return cast(Model, self._api.json("GET", path("models", name)))

    def versions(self, name: str) -> Iterator[Version]:
        return self._api.items(path("models", name, "versions"), PAGE)

    def version(self, reference: str) -> Version:
        return cast(Version, self._api.json("GET", self._version_path(reference)))

    def report(self, reference: str) -> str:
        """A version's report, as one self-contained HTML page."""
        return self._api.send("GET", f"{self._version_path(reference)}/report").text

    def drift(self, reference: str) -> shapes.Drift:
        return cast(shapes.Drift, self._api.json("GET", f"{self._version_path(reference)}/drift"))

    def drift_bins(self, reference: str) -> shapes.DriftBins:
        """Each column's distribution in the training rows and in recent traffic."""
        return cast(shapes.DriftBins, self._api.json("GET", f"{self._version_path(reference)}/drift/bins"))

    def test_rows(self, reference: str) -> shapes.HeldOutRows:
        """A classifier's probabilities for its test rows, and their true classes."""
        return cast(shapes.HeldOutRows, self._api.json("GET", f"{self._version_path(reference)}/test-rows"))

    def add_outcomes(
        self, name: str, outcomes: Data, **options: Unpack[shapes.OutcomeOptions]
    ) -> shapes.OutcomeCounts:
        """Say what came true: a file, a data frame or rows, with a column of ids and one of true values."""
        route, fields = path("models", name, "outcomes"), dict(options)
        if not fields and isinstance(outcomes, list) and all(map(_is_outcome, outcomes)):
            counts = self._api.parsed(self._post_json(route, {"outcomes": outcomes}, {}))
        else:
            counts = self._post_data(route, outcomes, None, fields, repeatable=True)
        return cast(shapes.OutcomeCounts, counts)

    def performance(self, reference: str, period: shapes.PeriodLength | None = None) -> shapes.Performance:
        """A version's metrics on the recorded answers that have an outcome."""
        route, query = f"{self._version_path(reference)}/performance", payloads.as_text({"period": period})
        return cast(shapes.Performance, self._api.json("GET", route, params=query))

    def compare(self, reference: str, against: int | None = None) -> shapes.LiveComparison:
        """Whether a version did better than another, by default the live one, on the same outcomes."""
        route, query = f"{self._version_path(reference)}/comparison", payloads.as_text({"against": against})
        return cast(shapes.LiveComparison, self._api.json("GET", route, params=query))

    def set_alias(
        self,
        name: str,
        alias: str,
        version: int,
        *,
        canary: shapes.Canary | None = None,
        shadow: int | None = None,
        from_version: int | None = None,
    ) -> Model:
        """Point an alias at a version. Setting `live` promotes it. Trials that are not named again end."""
        target = {"version": version, "canary": canary, "shadow": shadow}
        given = {field: value for field, value in target.items() if value is not None}
        route, query = path("models", name, "aliases", alias), payloads.as_text({"from": from_version})
        return cast(Model, self._api.json("PUT", route, params=query, json=given))

    def delete_alias(self, name: str, alias: str) -> None:
        self._api.send("DELETE", path("models", name, "aliases", alias))

    def rollback(self, name: str, from_version: int | None = None) -> Model:
        """Move `live` back to where it last pointed; with `from_version`, only if that one is live."""
        query = payloads.as_text({"from": from_version})
        return cast(Model, self._api.json("POST", path("models", name, "rollback"), params=query))

    def export(self, reference: str, format: Literal["onnx", "pickle"] = "onnx") -> bytes:
        route = f"{self._version_path(reference)}/artifact"
        return self._api.send("GET", route, params={"format": format}).content

    def import_model(
        self,
        name: str,
        onnx: File,
        *,
        reference: str | None = None,
        target: str | list[str] | None = None,
        promote: shapes.Promote | None = None,
        **fields: Any,
    ) -> Version:
        """Publish an ONNX file, or LightGBM's or XGBoost's own, as a new version.

        With `reference`, the id or name of a dataset, and its `target`, the model is measured on those rows.
        """
        fields |= {"reference": reference, "target": target}
        route = path("models", name, "versions")
        return cast(Version, self._post_data(route, onnx, None, {"promote": promote, **fields}))

    def delete_version(self, name: str, version: int) -> None:
        self._api.send("DELETE", path("models", name, "versions", version))

    def delete_model(self, name: str) -> None:
        self._api.send("DELETE", path("models", name))

    def _version_path(self, reference: str) -> str:
        match = re.fullmatch(r"([^:@]+)(?::([0-9]+)|@(.+))?", reference)
        if not match:
            raise ValueError(f"{reference!r} is not a model reference. Write name, name:3 or name@staging.")
        name, alias = match[1], match[3] or "live"
        number = match[2] or self.model(name)["aliases"].get(alias)
        if not number:
            detail = f"{name!r} has no alias {alias!r}. Name a version, as in {name}:1."
            raise Refused(detail, httpx.codes.NOT_FOUND, "not_found", [])
        return path("models", name, "versions", number)

    def _post_json(self, route: str, fields: dict[str, Any], headers: dict[str, str]) -> httpx.Response:
        body = payloads.dumps({name: value for name, value in fields.items() if value is not None})
        headers = headers | {"Content-Type": JSON}
        return self._api.send("POST", route, content=body, headers=headers, repeatable=True)

    def _post_data(self, route: str, data: Any, labels: Any, fields: dict[str, Any], **request: Any) -> Any:
        if categories := payloads.category_types(data):
            fields = fields | {"types": categories | (fields.get("types") or {})}
        with ExitStack() as stack:
            given = {"file": data, "labels": labels}.items()
            files = [payloads.file_part(field, value, stack) for field, value in given if value is not None]
            return self._api.json("POST", route, data=payloads.as_text(fields), files=files, **request)
