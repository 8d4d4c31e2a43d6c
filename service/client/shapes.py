"""The types of the API's JSON. Answers are plain dictionaries, so a newer server's fields come through."""

from typing import Any, Literal, NotRequired, TypedDict

Label = bool | int | float | str
PeriodLength = Literal["day", "week", "month"]
Promote = Literal["unless_worse", "if_compatible", "if_better", "always", "never"]
ResultFormat = Literal["csv", "parquet"]


class ReadOptions(TypedDict, total=False):
    delimiter: str
    quote: str
    decimal: Literal[".", ","]
    encoding: str
    header: bool
    sheet: str
    day_first: bool
    year_first: bool
    latest_year: int
    missing: list[str]
    types: dict[str, str]


class UploadOptions(ReadOptions, total=False):
    reuse: bool
    replaces: str


class TrainOptions(ReadOptions, total=False):
    dataset: str | list[str]
    algorithm: str
    params: dict[str, Any]
    target: str | list[str]
    weight: str
    task: Literal["classification", "regression"]
    features: list[str]
    ignore: list[str]
    image_shape: list[int]
    preprocess: dict[str, Any]
    test_size: float
    test_dataset: str
    group_by: str
    order_by: str
    shuffle: bool
    refit: bool
    tune: dict[str, Any]
    metric: str
    costs: dict[str, float]
    promote: Promote
    seed: int
    device: Literal["auto", "cpu", "cuda"]
    time_limit: float


class PredictOptions(ReadOptions, total=False):
    keep: list[str]
    scores: bool
    coverage: float
    costs: dict[str, float]
    explain: int
    id: str
    monitor: bool


class EvaluateOptions(ReadOptions, total=False):
    dataset: str
    target: str
    weight: str
    costs: dict[str, float]


class ProjectOptions(ReadOptions, total=False):
    keep: list[str]
    reconstruct: bool
    monitor: bool


class ForecastOptions(ReadOptions, total=False):
    horizon: int
    coverage: float
    series: list[Label]
    past: int
    monitor: bool


class OutcomeOptions(ReadOptions, total=False):
    id: str
    actual: str | list[str]


class Notice(TypedDict):
    code: str
    level: Literal["note", "serious"]
    message: str
    column: NotRequired[str]


class ScoreOptions(PredictOptions, total=False):
    dataset: str
    on_error: Literal["fail", "skip"]


class Fault(TypedDict):
    row: int | None
    column: str | None
    message: str


class Dataset(TypedDict):
    id: str
    name: str | None
    kind: Literal["table", "images"]
    rows: int
    columns: list[dict[str, Any]]
    image_shape: list[int] | None
    read_as: dict[str, Any] | None
    first_rows: list[list[Any]]
    memory_bytes: NotRequired[int]
    test_folder: str | None
    source: dict[str, Any] | None
    warnings: list[Notice]
    created_at: str


class Progress(TypedDict):
    fraction: float
    stage: str
    leaderboard: NotRequired[list[dict[str, Any]]]


class Promotion(TypedDict):
    promoted: bool
    reason: str


class JobError(TypedDict):
    code: str
    detail: str
    fault: Literal["request", "server"]
    errors: NotRequired[list[Fault]]


class Plan(TypedDict):
    refusal: JobError | None
    task: str | None
    targets: list[str]
    features: list[str]
    optional_texts: list[str]
    warnings: list[Notice]


class Job(TypedDict):
    id: str
    kind: Literal["train", "score"]
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    model: str
    algorithm: str
    progress: Progress
    history: list[dict[str, float | None]]
    version: int | None
    metrics: dict[str, Any] | None
    promotion: Promotion | None
    rows: int | None
    skipped_rows: int | None
    warnings: list[Notice]
    error: JobError | None
    created_at: str
    started_at: str | None
    finished_at: str | None


class Canary(TypedDict):
    version: int
    share: float


class Trials(TypedDict):
    canary: Canary | None
    shadow: int | None


class Model(TypedDict):
    name: str
    versions: list[int]
    aliases: dict[str, int]
    trials: dict[str, Trials]


class Version(TypedDict):
    model: str
    version: int
    algorithm: str
    task: str | None
    operations: list[str]
    params: dict[str, Any]
    encoder: dict[str, Any] | None
    target: str | None
    targets: list[str] | None
    inputs: list[dict[str, Any]]
    signature: dict[str, Any]
    example: Any
    classes: list[Label] | None
    costs: dict[str, float] | None
    refit: bool
    warnings: list[Notice]
    withheld: NotRequired[bool]
    metrics: dict[str, Any]
    details: dict[str, Any]
    parity: dict[str, Any] | None
    lineage: dict[str, Any] | None
    promotion: Promotion
    incompatible: NotRequired[str]
    provider: str
    created_at: str


class Answer(TypedDict):
    model: str
    version: int
    warnings: list[Notice]


class ColumnDrift(TypedDict):
    name: str
    score: float
    drifted: bool
    missing: int
    unseen: int


class Drift(TypedDict):
    rows: int
    enough_rows: bool
    drifted: bool
    summary: str
    columns: list[ColumnDrift]
    last_seen: str | None


class DriftBins(TypedDict):
    rows: int
    columns: list[dict[str, Any]]


class HeldOutRows(TypedDict):
    classes: list[Label]
    actual: list[int]
    probabilities: list[list[float]]


class OutcomeCounts(TypedDict):
    matched: int
    unmatched: int
    warnings: list[Notice]


class Period(TypedDict):
    start: str
    rows: int
    metrics: dict[str, Any]


class Performance(TypedDict):
    rows: int
    metrics: dict[str, Any] | None
    metric: str
    degraded: bool
    summary: str
    period: PeriodLength
    periods: list[Period]


class LiveComparison(TypedDict):
    version: int
    against: int
    rows: int
    metric: str
    metrics: dict[str, Any] | None
    against_metrics: dict[str, Any] | None
    better: int | None
    confidence: float | None
    summary: str


class Reason(TypedDict):
    column: str
    value: Label | None
    effect: float


class Explanation(TypedDict):
    of: Label | None
    base: float
    reasons: list[Reason]
    other: float


class Evaluation(Answer):
    metrics: dict[str, Any]
    baseline: dict[str, Any]


class Predictions(Answer):
    kept: NotRequired[dict[str, list[Any]]]
    targets: NotRequired[list[str]]
    predictions: list[Any]
    classes: NotRequired[list[Label]]
    probabilities: NotRequired[list[list[float]]]
    scores: NotRequired[list[Any]]
    intervals: NotRequired[list[list[Any]]]
    sets: NotRequired[list[list[Label]]]
    explanations: NotRequired[list[Explanation] | list[list[Explanation]]]
    outputs: NotRequired[dict[str, list[Any]]]


class Projections(Answer):
    kept: NotRequired[dict[str, list[Any]]]
    projections: list[list[float]]
    reconstructions: NotRequired[list[Any]]
    reconstruction_rmse: NotRequired[list[float | None]]


class Samples(Answer):
    samples: list[Any]
    labels: list[Label] | None
    seed: int


class SeriesPoint(TypedDict):
    series: str | int | None
    time: str | int | float


class ForecastPoint(SeriesPoint):
    prediction: float
    low: NotRequired[float]
    high: NotRequired[float]


class PastPoint(SeriesPoint):
    value: float


class Forecasts(Answer):
    forecasts: list[ForecastPoint]
    past: NotRequired[list[PastPoint]]
