"""The examples of the OpenAPI document. Those of `/train` make the models that the others call."""

from typing import Any

from pydantic import ConfigDict

from modelkiln.models.pretrained.listing import BUILT_IN

FRUIT = {"grams": 160, "width_cm": 7.2}
FRUITS = [
    {"grams": grams, "width_cm": width, "kind": "apple" if grams > 100 else "plum"}
    for grams, width in [(150, 7.0), (45, 4.1), (182, 7.9), (62, 4.8), (171, 7.4), (54, 4.3)]
]
TRAININGS = {
    "A classifier, for /predict": {
        "model": "fruit",
        "algorithm": "logistic",
        "target": "kind",
        "rows": FRUITS,
    },
    "A projection, for /project": {
        "model": "fruit-pca",
        "algorithm": "pca",
        "ignore": ["kind"],
        "rows": FRUITS,
    },
    "A generator, for /sample": {
        "model": "fruit-gan",
        "algorithm": "gan",
        "target": "kind",
        "params": {"steps": 200},
        "rows": FRUITS,
    },
    "A forecast, for /forecast": {
        "model": "plums-sold",
        "algorithm": "forecast",
        "target": "sold",
        "order_by": "day",
        "rows": [{"day": f"2026-01-{day:02}", "sold": 30 + day % 7 * 3 + day % 3} for day in range(1, 22)],
    },
}
TO_PLAN = {"model": "fruit", "dataset": "fruits", "target": "kind"}

TIME = "2026-01-15T09:30:00Z"
METRICS = {"train": {"accuracy": 1.0}, "test": None, "baseline": None, "validation": None}
LIVE_METRICS = {"rows": 200, "accuracy": 0.93, "log_loss": 0.21}
JOB = {
    "id": "_5f0c1a9e3b7d4c2a8e6f1b3d",
    "kind": "train",
    "status": "succeeded",
    "model": "fruit",
    "algorithm": "logistic",
    "progress": {"fraction": 1, "stage": "published"},
    "history": [],
    "version": 1,
    "metrics": METRICS,
    "promotion": {"promoted": True, "reason": "No version was live."},
    "rows": None,
    "skipped_rows": None,
    "warnings": [],
    "error": None,
    "created_at": TIME,
    "started_at": TIME,
    "finished_at": TIME,
}
DATASET = {
    "id": "_9b2e7d41c0a35f68e1d4b7a2",
    "name": "fruits",
    "kind": "table",
    "rows": 6,
    "columns": [{"name": "grams", "type": "number", "missing": 0, "distinct": 6}],
    "image_shape": None,
    "label": None,
    "warnings": [],
    "read_as": {"encoding": "utf-8", "delimiter": ",", "quote": '"', "escape": '"', "header": True},
    "first_rows": [[150], [45]],
    "sha256": "0" * 64,
    "created_at": TIME,
}
MODEL = {"name": "fruit", "versions": [1], "aliases": {"live": 1}, "trials": {}}
VERSION = {
    "model": "fruit",
    "version": 1,
    "algorithm": "logistic",
    "task": "classification",
    "operations": ["predict"],
    "params": {"C": 1.0},
    "encoder": None,
    "target": "kind",
    "targets": None,
    "inputs": [{"name": name, "type": "number"} for name in FRUIT],
    "signature": {"inputs": [{"name": name, "type": "number"} for name in FRUIT]},
    "example": FRUIT,
    "classes": ["apple", "plum"],
    "costs": None,
    "refit": False,
    "warnings": [],
    "metrics": METRICS,
    "details": {"coefficients": {"grams": -0.02, "width_cm": -0.6}, "intercept": 5.6},
    "parity": {"passed": True, "rows": 6, "max_error": 0, "tolerance": 1e-6, "label_agreement": 1},
    "lineage": {
        "request": {"model": "fruit", "algorithm": "logistic", "target": "kind"},
        "dataset_sha256": DATASET["sha256"],
        "test_dataset_sha256": None,
        "seed": 0,
        "device": "cpu",
        "libraries": {"scikit-learn": "1.9.1"},
    },
    "promotion": JOB["promotion"],
    "provider": "CPUExecutionProvider",
    "created_at": TIME,
}
ALGORITHM = {
    "name": "pca",
    "description": "Principal component analysis.",
    "tasks": ["projection"],
    "operations": ["project", "reconstruct"],
    "weighs_rows": True,
    "params": {"type": "object", "properties": {"whiten": {"type": "boolean", "default": False}}},
}
BY_SCHEMA: dict[str, Any] = {
    "Job": JOB,
    "StoredDataset": DATASET,
    "JobRequest": {"fields": TO_PLAN | {"dataset": DATASET["id"]}},
    "PlanView": {
        "refusal": None,
        "task": "classification",
        "targets": ["kind"],
        "features": list(FRUIT),
        "optional_texts": [],
        "warnings": [],
    },
    "RegisteredModel": MODEL,
    "ModelView": MODEL,
    "HeldOutRows": {"classes": ["apple", "plum"], "actual": [1], "probabilities": [[0.08, 0.92]]},
    "VersionView": VERSION,
    "AliasTarget": {"version": 1},
    "AlgorithmView": ALGORITHM,
    "EncoderEntry": BUILT_IN[0].model_dump(),
    "AuditEntry": {
        "time": TIME,
        "actor": "3f9a1c07 nightly",
        "request_id": "c41d8e02a7b95f36",
        "action": "train",
        "subject": "fruit",
        "job": JOB["id"],
    },
    "Drift": {
        "rows": 500,
        "enough_rows": True,
        "drifted": True,
        "summary": "The last 500 rows have drifted.",
        "columns": [{"name": "grams", "score": 0.41, "drifted": True, "missing": 3, "unseen": 0}],
        "last_seen": TIME,
    },
    "DriftBins": {
        "rows": 500,
        "columns": [
            {
                "name": "grams",
                "type": "number",
                "bins": [{"kind": "range", "low": 50, "high": 58, "training": 0.1, "recent": 0.31}],
            }
        ],
    },
    "OutcomeList": {"outcomes": [{"id": "7590", "actual": "apple"}]},
    "OutcomeCounts": {"matched": 1, "unmatched": 0, "warnings": []},
    "Performance": {
        "rows": 200,
        "metrics": LIVE_METRICS,
        "metric": "log_loss",
        "degraded": False,
        "summary": "Its `log_loss` is 0.21 on 200 outcomes, and was 0.19 on its test rows.",
        "period": "day",
        "periods": [{"start": "2026-01-15T00:00:00Z", "rows": 200, "metrics": LIVE_METRICS}],
    },
    "LiveComparison": {
        "version": 2,
        "against": 1,
        "rows": 200,
        "metric": "log_loss",
        "metrics": {"rows": 200, "accuracy": 0.96, "log_loss": 0.12},
        "against_metrics": LIVE_METRICS,
        "better": 2,
        "confidence": 0.993,
        "summary": "Version 2 is better, with a confidence of 99.3%.",
    },
    "Health": {"status": "ok"},
    "TrainFields": next(iter(TRAININGS.values())),
    "Problem": {
        "title": "Unprocessable Entity",
        "status": 422,
        "detail": "`target`: there is no column 'knid'. Did you mean 'kind'?",
        "code": "unknown_column",
    },
}


def example(value: dict[str, Any]) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [value]})
