"""The database's tables. A change here needs a migration, which a test checks."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    TypeDecorator,
    false,
)


class UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


class Text(TypeDecorator[str]):
    """PostgreSQL refuses a NUL. No stored name holds one, so a search for one simply finds nothing."""

    impl = String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


def now() -> datetime:
    return datetime.now(UTC)


metadata = MetaData()

datasets = Table(
    "datasets",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, unique=True),
    Column("blob", Text, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("created_at", UtcTime, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("status", Text, nullable=False, index=True),
    Column("model", Text, nullable=False),
    Column("algorithm", Text, nullable=False),
    Column("recipe", JSON, nullable=False),
    Column("plan", JSON, nullable=False),
    Column("dataset_blob", Text, nullable=False),
    # Data that came with the request is the job's own, and goes when the job ends.
    Column("owns_dataset", Boolean, nullable=False),
    Column("test_blob", Text),
    Column("idempotency_key", Text, unique=True),
    Column("request_sha256", Text),
    Column("attempt", Integer, nullable=False),
    Column("progress", JSON, nullable=False),
    Column("history", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("version", Integer),
    Column("metrics", JSON),
    Column("promotion", JSON),
    Column("error", JSON),
    Column("created_at", UtcTime, nullable=False),
    Column("started_at", UtcTime),
    Column("finished_at", UtcTime),
    # The attempts that a stopping worker handed back. They are not held against the job.
    Column("handover", Integer, nullable=False, server_default="0"),
    Column("actor", Text, nullable=False, server_default="anonymous"),
    Column("request_id", Text),
    Column("kind", Text, nullable=False, server_default="train"),
    # The hashes of the stored datasets, by their ids, that were joined into the job's own.
    Column("joined", JSON(none_as_null=True)),
    Column("rows", BigInteger),
    Column("skipped_rows", BigInteger),
)

# The rows of a job that scores, cut into parts. A part's input goes when its answers are stored.
job_parts = Table(
    "job_parts",
    metadata,
    Column("job", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("first_row", BigInteger, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("input_blob", Text),
    Column("csv_blob", Text),
    Column("parquet_blob", Text),
    Column("skipped_rows", BigInteger, nullable=False),
    Column("warnings", JSON, nullable=False),
    ForeignKeyConstraint(["job"], ["jobs.id"]),
)
PART_BLOBS = job_parts.c.input_blob, job_parts.c.csv_blob, job_parts.c.parquet_blob

# The finished trials of a job that searches, and the rows for other workers. They go at its end.
search_files = Table(
    "search_files",
    metadata,
    Column("job", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("blob", Text, nullable=False),
    ForeignKeyConstraint(["job"], ["jobs.id"]),
)

models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
    # The numbers that `live` pointed at before, the latest last.
    Column("was_live", JSON, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("model", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("onnx_blob", Text, nullable=False),
    Column("onnx_bytes", Integer, nullable=False),
    Column("pickle_blob", Text),
    Column("seen_blob", Text),
    Column("manifest", JSON, nullable=False),
    Column("promotion", JSON, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("evidence_blob", Text),
    ForeignKeyConstraint(["model"], ["models.name"]),
)
VERSION_BLOBS = versions.c.onnx_blob, versions.c.pickle_blob, versions.c.seen_blob, versions.c.evidence_blob

traffic = Table(
    "traffic",
    metadata,
    Column("model", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    # Each slice's time and rows; their counts, as bytes of (slices, columns, events); and the verdict.
    Column("slices", JSON, nullable=False),
    Column("counts", LargeBinary, nullable=False),
    Column("drift", JSON, nullable=False),
    Column("last_seen", UtcTime, nullable=False),
    ForeignKeyConstraint(["model", "number"], ["versions.model", "versions.number"], ondelete="CASCADE"),
)


def _blocks_of_answers(name: str) -> Table:
    """A table whose every row is a `Block` of one version's answers. No position is used twice."""
    return Table(
        name,
        metadata,
        Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("model", Text, nullable=False),
        Column("number", Integer, nullable=False),
        Column("rows", Integer, nullable=False),
        Column("size", Integer, nullable=False),
        Column("earliest", Double, nullable=False, index=True),
        Column("latest", Double, nullable=False),
        Column("ids", LargeBinary, nullable=False),
        Column("numbers", LargeBinary, nullable=False),
        ForeignKeyConstraint(["model", "number"], ["versions.model", "versions.number"], ondelete="CASCADE"),
        Index(f"ix_{name}_version", "model", "number", "position"),
        sqlite_autoincrement=True,
    )


# Their names are long, since the database may be shared with a program that has `answers` of its own.
answers, outcomes = _blocks_of_answers("recorded_answers"), _blocks_of_answers("recorded_outcomes")

aliases = Table(
    "aliases",
    metadata,
    Column("model", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    # The versions on trial, and the share of the calls that the canary answers.
    Column("canary", Integer),
    Column("share", Double),
    Column("shadow", Integer),
    ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.number"]),
)

# One row, raised by every change to the registry, so that a server can follow it with one cheap query.
registry_revision = Table("registry_revision", metadata, Column("number", Integer, nullable=False))

keys = Table(
    "keys",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text),
    Column("sha256", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("rate", Double),
    Column("created_at", UtcTime, nullable=False),
    Column("revoked_at", UtcTime),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("beats", BigInteger, nullable=False),
    Column("cuda", Boolean, nullable=False),
    # It stopped or fell silent, and may come back.
    Column("gone", Boolean, nullable=False, server_default=false()),
    # Why it cannot start.
    Column("fault", Text),
)

audit = Table(
    "audit",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("time", UtcTime, nullable=False),
    Column("actor", Text, nullable=False),
    Column("request_id", Text),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("job", Text),
)

# One row, drawn when the database is made. The keys of its blobs hold it.
store_mark = Table("store_mark", metadata, Column("mark", Text, nullable=False))
