"""Run by agentobs.store.migrate, on a connection that already holds the write lock and commits afterwards."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=False)
context.run_migrations()
