"""Settings, from flags and MODELKILN_* variables."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from modelkiln.models.common.types import Device

MIB = 1024**2
GIB = 1024**3


def _split(names: object) -> object:
    if not isinstance(names, str):
        return names
    return json.loads(names) if names.startswith('["') else names.replace(",", " ").split()


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]


class Limits(BaseModel, use_attribute_docstrings=True):
    """How large an input may be."""

    max_upload_bytes: PositiveInt = 8 * GIB
    """The size of an upload to `/datasets`, `/train` or `/score`."""
    max_body_bytes: PositiveInt = 64 * MIB
    """The size of an inference body, and of any JSON body."""
    max_json_depth: PositiveInt = 64
    """How deep JSON may nest."""
    max_unpacked_bytes: PositiveInt = 4 * GIB
    """The size of a zip, spreadsheet, npz or gzip file once unpacked, and of what is decoded at once."""
    max_whole_bytes: PositiveInt = 384 * MIB
    """The size up to which a CSV or Parquet table is read whole. A longer one is read in chunks, twice."""
    max_table_bytes: PositiveInt = 48 * GIB
    """The size of such a long table once decoded, which it takes on the disk."""
    max_archive_members: PositiveInt = 200_000
    """The files in one archive."""
    max_image_pixels: PositiveInt = 50_000_000
    """The pixels of one picture."""
    max_columns: PositiveInt = 20_000
    """The columns of a table."""
    max_samples: PositiveInt = 10_000
    """The samples of one call to `/sample`."""
    max_answer_values: PositiveInt = 64_000_000
    """The numbers and labels in one answer."""
    max_explain_seconds: PositiveFloat = 60
    """The work that one call's `explain` may ask for, as estimated for one core."""


class Settings(Limits, BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MODELKILN_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8000, ge=1, le=65535)
    """The port to listen on."""
    data_dir: Path = Path("modelkiln-data")
    """The folder for work in progress, and for the database and the files unless they are set elsewhere."""
    database_url: SecretStr | None = None
    """A PostgreSQL database, in place of SQLite."""
    s3_url: str | None = Field(None, pattern="^s3://")
    """A bucket for the datasets and the models, in place of the folder."""
    s3_endpoint: str | None = Field(None, pattern="^https?://[^@ ]+$")
    s3_region: str | None = None
    s3_access_key_id: SecretStr | None = None
    s3_secret_access_key: SecretStr | None = None
    s3_ambient_credentials: bool = False
    """Whether, without those keys, to use the AWS_* variables or ask the cloud for the machine's role."""
    no_auth: bool = False
    """Whether the service may listen beyond loopback while it has no key."""
    allowed_hosts: Names = ()
    """Further names by which a service without keys may be called."""
    cors_origins: Names = ()
    """The sites whose pages may call the service."""
    root_path: str = ""
    """The prefix under which a proxy shows the service."""
    log_level: Annotated[Literal["info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    log_inference: bool = False
    """Whether inference requests that succeed are logged too."""
    processes: PositiveInt = 1
    """How many processes serve requests."""
    worker: bool = True
    """Whether `serve` starts a training worker beside itself."""
    provider: Device = "auto"
    """Where ONNX Runtime runs models: `auto`, `cpu` or `cuda`."""
    threads: NonNegativeInt = 0
    """The cores to use for a fit or for large requests; 0 follows the CPU quota."""
    concurrent_jobs: PositiveInt = 3
    """How many jobs a worker runs at once."""
    fit_memory_bytes: NonNegativeInt = 0
    """The memory of a worker's fits together; 0 is three quarters of the machine's or the container's."""
    fit_seconds: PositiveFloat = 24 * 3600
    """The time after which a fit is killed, and its job fails."""
    encoders: Names = ()
    """The encoders that jobs may use: built-in names, JSON files, or `none`. Left out, all built in."""
    encoder_dir: Path | None = None
    """A folder with their files, in place of `encoders/` in the data folder."""
    fetch_encoders: bool | None = None
    """Whether a worker fetches missing files from Hugging Face. Left out, unless `encoder_dir` is set."""
    worker_timeout: PositiveFloat = 30
    """The seconds without a heartbeat after which a worker's job moves to another."""
    import_memory_bytes: PositiveInt = 4 * GIB
    """The memory in which an uploaded ONNX file has to load and run."""
    import_seconds: PositiveFloat = 30
    """The seconds in which an uploaded ONNX file has to load and run."""
    cache_bytes: PositiveInt = GIB
    """The memory for loaded models, in each serving process."""
    max_queued_requests: PositiveInt = 1024
    """The inference requests in progress at once, in each serving process."""
    max_queued_bytes: PositiveInt = 256 * MIB
    """The bytes of those requests: what has arrived of a body, or its decoded size where that is larger."""
    max_unsaved_bytes: PositiveInt = 64 * MIB
    """The recorded answers that each serving process holds until the store has them. More are dropped."""
    answer_days: float = Field(400, gt=0, le=100_000)
    """The days for which a recorded answer is kept, with its outcome."""
    max_queued_jobs: PositiveInt = 1000
    """The jobs that may wait."""
    score_part_rows: PositiveInt = 250_000
    """The most rows in one part of a job that scores."""
    client_timeout: PositiveFloat = 30
    """The seconds that a client may take over its headers, or stall in a body or an answer. An idle
    connection is kept three times as long."""

    @field_validator("root_path")
    @classmethod
    def _as_prefix(cls, path: str) -> str:
        return f"/{path.strip('/')}".rstrip("/")

    @property
    def url(self) -> str:
        """Where a client on the same machine finds the service."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def environment(self) -> dict[str, str]:
        """The variables that give another process these settings."""
        return {f"MODELKILN_{name.upper()}": _as_text(getattr(self, name)) for name in self.model_fields_set}


def _as_text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, tuple):
        return ",".join(value)
    return "" if value is None else str(value)
