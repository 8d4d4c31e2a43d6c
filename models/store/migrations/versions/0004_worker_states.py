"""Workers that have gone, and workers that cannot start."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("workers", sa.Column("gone", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("workers", sa.Column("fault", sa.String))
    # `handover` now counts the attempts that are not held against a job, which `attempt` had left out.
    op.execute("UPDATE jobs SET handover = 0")
