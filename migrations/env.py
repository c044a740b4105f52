"""Alembic's entry point. `agentdb.store.migrate` supplies the connection and its transaction."""

from alembic import context

from agentdb.store.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
