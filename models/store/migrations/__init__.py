"""Alembic migrations. Each is numbered, and the last number is `database.LATEST_MIGRATION`."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection


def upgrade(connection: Connection, version_table: str) -> None:
    config = Config(attributes={"connection": connection, "version_table": version_table})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
