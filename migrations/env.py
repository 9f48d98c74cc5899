"""Alembic's entry. `Database.upgrade` hands it a connection that already holds the write lock."""

from alembic import context

from polyevo.service.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
