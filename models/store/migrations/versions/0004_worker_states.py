"""Workers that have gone, and workers that cannot start. Trials, recorded answers and their outcomes."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("workers", sa.Column("gone", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("workers", sa.Column("fault", sa.String))
    # `handover` now counts the attempts that are not held against a job, which `attempt` had left out.
    op.execute("UPDATE jobs SET handover = 0")

    op.add_column("jobs", sa.Column("kind", sa.String, nullable=False, server_default="train"))
    op.add_column("jobs", sa.Column("joined", sa.JSON))
    op.add_column("jobs", sa.Column("rows", sa.BigInteger))
    op.add_column("jobs", sa.Column("skipped_rows", sa.BigInteger))
    op.create_table(
        "job_parts",
        sa.Column("job", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("first_row", sa.BigInteger, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("input_blob", sa.String),
        sa.Column("csv_blob", sa.String),
        sa.Column("parquet_blob", sa.String),
        sa.Column("skipped_rows", sa.BigInteger, nullable=False),
        sa.Column("warnings", sa.JSON, nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"]),
    )
    op.create_table(
        "search_files",
        sa.Column("job", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("blob", sa.String, nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"]),
    )
    for name, kind in ("canary", sa.Integer), ("share", sa.Double), ("shadow", sa.Integer):
        op.add_column("aliases", sa.Column(name, kind))
    _create_blocks_of_answers("recorded_answers")
    _create_blocks_of_answers("recorded_outcomes")


def _create_blocks_of_answers(name: str) -> None:
    op.create_table(
        name,
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("model", sa.String, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("rows", sa.Integer, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("earliest", sa.Double, nullable=False, index=True),
        sa.Column("latest", sa.Double, nullable=False),
        sa.Column("ids", sa.LargeBinary, nullable=False),
        sa.Column("numbers", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["model", "number"], ["versions.model", "versions.number"], ondelete="CASCADE"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index(f"ix_{name}_version", name, ["model", "number", "position"])
