"""PostgreSQL's part of creating and migrating the tables: locks, schemas, owners and grants."""

from keeperhub_core import JournalError

from ..sql import schema
from ..sql.tables import Dialect, Execute

DIALECT = Dialect(
    key_type='TEXT COLLATE "C"',
    compact_table="",
    searched_columns="",  # A long memo would not fit in an index's row.
    add_integers="({}::numeric + {}::numeric)::text",
    drop_triggers=("DROP FUNCTION IF EXISTS keeperhub_update_totals CASCADE",),
)

READ_VERSION = "SELECT coalesce(max(version), 0) FROM keeperhub_version"

_HAS_TABLES = """SELECT 1 FROM pg_tables
    WHERE tablename = 'keeperhub_version' AND schemaname = ANY (current_schemas(false))"""
_TASKS = "FROM pg_class WHERE oid = 'keeperhub_tasks'::regclass"
_OWNER_IF_OTHER = f"""SELECT relowner::regrole::text {_TASKS}
    AND NOT (pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE'))"""
# New tables belong in the tasks' schema, which need not be the first on the search path.
_USE_SCHEMA = f"SELECT set_config('search_path', relnamespace::regnamespace::text, true) {_TASKS}"
# The tables that this transaction made get the owner and the grants of the table of tasks, so that
# every role that used the journal still can.
_COPY_PRIVILEGES = f"""DO $$ DECLARE tasks pg_class; added regclass; given record; BEGIN
    SELECT * INTO tasks {_TASKS};
    FOR added IN SELECT oid FROM pg_class WHERE relnamespace = tasks.relnamespace
        AND relkind = 'r' AND starts_with(relname, 'keeperhub_')
        AND oid::text <> ALL (string_to_array(current_setting('keeperhub.old_tables'), ','))
    LOOP
        EXECUTE format('ALTER TABLE %s OWNER TO %s', added, tasks.relowner::regrole);
        FOR given IN SELECT * FROM aclexplode(tasks.relacl) LOOP
            EXECUTE format('GRANT %s ON %s TO %s', given.privilege_type, added,
                CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
        END LOOP;
    END LOOP; END $$"""
_NOTE_OLD_TABLES = """SELECT set_config('keeperhub.old_tables', string_agg(oid::text, ','), true)
    FROM pg_class WHERE starts_with(relname, 'keeperhub_')"""


def find_version(execute: Execute, location: str) -> int:
    """Return the format of the tables, or 0 if there are none. Refuse one that is unusable."""
    if not execute(_HAS_TABLES, ()):
        return 0
    version: int = execute(READ_VERSION, ())[0][0]
    schema.check_version(location, version, oldest=1)
    return version


def lock_tables(execute: Execute, location: str) -> None:
    """Wait for every transaction on the existing tables to end, and keep others from starting."""
    if owner := execute(_OWNER_IF_OTHER, ()):
        raise JournalError(
            f"The journal {location} must be migrated to format {schema.VERSION}, which this role "
            f'may not do. Run "keeperhub migrate --journal URL" once, with the URL of the role '
            f"{owner[0][0]}, which owns the tables and needs CREATE on their schema."
        )
    execute("LOCK TABLE keeperhub_version", ())  # Every transaction starts by reading that table.


def migrate(execute: Execute, version: int) -> None:
    """Create the tables if ``version`` is 0, and otherwise bring them up to date."""
    if version:
        execute(_USE_SCHEMA, ())
        execute(_NOTE_OLD_TABLES, ())
        schema.migrate(execute, DIALECT, version)
        execute(_COPY_PRIVILEGES, ())
        execute("ANALYZE keeperhub_tasks, keeperhub_executions, keeperhub_totals", ())
        execute("UPDATE keeperhub_version SET version = ?", (schema.VERSION,))
    else:
        schema.migrate(execute, DIALECT, version)
        execute("CREATE TABLE keeperhub_version (version INTEGER PRIMARY KEY)", ())
        execute("INSERT INTO keeperhub_version VALUES (?)", (schema.VERSION,))
