"""PostgreSQL's part of the running totals: exact arithmetic in ``numeric``, and the triggers."""

from ..sql.tables import Execute
from ..sql.totals import DECIMALS, Totals, signed_rows

_IS_VALID = f"amount ~ '^[0-9]+([.][0-9]{{1,{DECIMALS}}}){{0,1}}$'"

TOTALS = Totals(
    integer_type="NUMERIC",
    amount_parts=[
        (f"CASE WHEN {_IS_VALID} THEN trunc(amount::numeric * 1e{DECIMALS}) ELSE 0 END", 1)
    ],
    amount_is_valid=_IS_VALID,
    floor="floor({})::bigint",
)

_OLD, _NEW = signed_rows(-1, "old_rows"), signed_rows(1, "new_rows")
_TRIGGERS = {
    "INSERT": "NEW TABLE AS new_rows",
    "UPDATE": "OLD TABLE AS old_rows NEW TABLE AS new_rows",
    "DELETE": "OLD TABLE AS old_rows",
}

# The function runs with its owner's privileges, so a role that can write tasks needs no new ones.
_FUNCTION = f"""CREATE OR REPLACE FUNCTION keeperhub_update_totals() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ BEGIN
        PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
        CASE TG_OP
            WHEN 'INSERT' THEN {TOTALS.add(_NEW)};
            WHEN 'UPDATE' THEN {TOTALS.add(_OLD, _NEW)};
            WHEN 'DELETE' THEN {TOTALS.add(_OLD)};
        END CASE;
        RETURN NULL;
    END $$"""

# The new objects belong in the tasks' schema, which need not be the first on the search path.
_USE_SCHEMA_OF_TASKS = """SELECT set_config('search_path', relnamespace::regnamespace::text, true)
    FROM pg_class WHERE oid = 'keeperhub_tasks'::regclass"""


def has_totals(execute: Execute) -> bool:
    """Return whether all the triggers are enabled, and this role may read the totals."""
    sql = """SELECT 1 FROM pg_trigger WHERE tgrelid = 'keeperhub_tasks'::regclass
        AND starts_with(tgname, 'keeperhub_totals_') AND tgenabled IN ('O', 'A')
        AND has_table_privilege(to_regclass('keeperhub_totals'), 'SELECT')"""
    return len(execute(sql, ())) == len(_TRIGGERS)


def build_totals(execute: Execute) -> None:
    """Count every task anew, and replace the triggers. Only the tables' owner may do this."""
    statements = [
        _USE_SCHEMA_OF_TASKS,
        _FUNCTION,  # A role that lacks the privilege fails here, before it locks anything.
        "REVOKE ALL ON FUNCTION keeperhub_update_totals FROM PUBLIC",
        "LOCK TABLE keeperhub_tasks",
        *TOTALS.create(),
        "ANALYZE keeperhub_tasks, keeperhub_totals",
    ]
    for event, tables in _TRIGGERS.items():
        name = f"keeperhub_totals_{event.lower()}"
        statements += [
            f"DROP TRIGGER IF EXISTS {name} ON keeperhub_tasks",
            f"""CREATE TRIGGER {name} AFTER {event} ON keeperhub_tasks REFERENCING {tables}
                EXECUTE FUNCTION keeperhub_update_totals()""",
        ]
    for statement in statements:
        execute(statement, ())
