"""Run by Alembic, inside the caller's transaction."""

from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
context.run_migrations()
