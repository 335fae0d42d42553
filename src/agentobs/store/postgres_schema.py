"""The ledger's own schema in a PostgreSQL database, which an application may share."""

from sqlalchemy import Connection

from agentobs.store import models, update_function
from agentobs.store.engines import DEFAULT_SCHEMA

# A ledger of schema revision 0001 is in the database's default schema. These tables tell it from an application's.
_FIND_UNMOVED_LEDGER_SQL = """SELECT relnamespace::regnamespace::text FROM pg_class
    WHERE oid IN (to_regclass('alembic_version'), to_regclass('rollups'), to_regclass('pruned_activity'))
    GROUP BY relnamespace HAVING count(*) = 3"""
_TABLES_AFTER_0001 = {"backlog", "counters", "scopes", "run_records"}


def get_revision(connection: Connection, schema: str) -> tuple[str | None, bool]:
    """Return the revision of the ledger in `schema`, if any, and whether it has this version's update function."""
    function_name = update_function.build_function()[0]
    has_version_table, has_function = connection.exec_driver_sql(
        f"SELECT to_regclass('{schema}.alembic_version') IS NOT NULL, "
        f"to_regproc('{schema}.{function_name}') IS NOT NULL"
    ).one()
    query = f"SELECT version_num FROM {schema}.alembic_version"
    return connection.exec_driver_sql(query).scalar() if has_version_table else None, has_function


def create_schema(connection: Connection, schema: str) -> None:
    """Create `schema` if necessary, move a ledger of revision 0001 into it, and make it the search path."""
    execute_sql = connection.exec_driver_sql
    if execute_sql(f"SELECT to_regnamespace('{schema}') IS NULL").scalar():  # IF NOT EXISTS would need the privilege
        execute_sql(f"CREATE SCHEMA {schema}")
    if schema == f'"{DEFAULT_SCHEMA}"' and get_revision(connection, schema)[0] is None:
        execute_sql("SET LOCAL search_path TO DEFAULT")
        if old_schema := execute_sql(_FIND_UNMOVED_LEDGER_SQL).scalar():
            _move_ledger(connection, old_schema, schema)
    execute_sql(f"SET LOCAL search_path = {schema}")


def create_update_function(connection: Connection) -> None:
    """Create this version's update function in the ledger's schema."""
    connection.connection.cursor().execute(update_function.build_function()[1])


def _move_ledger(connection: Connection, old_schema: str, schema: str) -> None:
    execute_sql = connection.exec_driver_sql
    for table_name in sorted(models.load_metadata().tables.keys() - _TABLES_AFTER_0001 | {"alembic_version"}):
        execute_sql(f"ALTER TABLE IF EXISTS {old_schema}.{table_name} SET SCHEMA {schema}")
    trigger_functions = execute_sql(
        "SELECT DISTINCT tgfoid::regprocedure::text FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid "
        f"WHERE relnamespace = to_regnamespace('{schema}') AND starts_with(tgname, 'unsent_')"
    )
    for function_signature in trigger_functions.scalars().all():
        execute_sql(f"ALTER FUNCTION {function_signature} SET SCHEMA {schema}")
