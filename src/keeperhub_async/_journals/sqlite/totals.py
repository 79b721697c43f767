"""SQLite's part of the running totals: exact arithmetic in plain SQL, and the triggers.

SQLite has no decimal type, and an older release's connection has no custom functions. So an
amount's text is cut into groups of nine digits, and each group is summed as a 64-bit integer.
"""

from ..sql.tables import Execute
from ..sql.totals import COUNTED_COLUMNS, DECIMALS, Totals, signed_rows

_DIGITS = 9
_WHOLE_DIGITS = 81  # Enough for any uint256.

_POINT = "instr(amount || '.', '.')"
_WHOLE = f"substr(amount, 1, {_POINT} - 1)"
_FRACTION = f"substr(amount, {_POINT} + 1)"


def _digits(text: str, start: int) -> str:
    return f"CAST(substr({text}, {start}, {_DIGITS}) AS INTEGER)"


TOTALS = Totals(
    integer_type="INTEGER",
    amount_parts=[
        *(
            (_digits(_WHOLE, -skipped - _DIGITS), 10 ** (DECIMALS + skipped))
            for skipped in range(0, _WHOLE_DIGITS, _DIGITS)
        ),
        *(
            (
                _digits(f"{_FRACTION} || '{'0' * DECIMALS}'", skipped + 1),
                10 ** (DECIMALS - skipped - _DIGITS),
            )
            for skipped in range(0, DECIMALS, _DIGITS)
        ),
    ],
    amount_is_valid=f"""{_POINT} - 1 BETWEEN 1 AND {_WHOLE_DIGITS}
        AND length({_FRACTION}) <= {DECIMALS} AND {_WHOLE} || {_FRACTION} NOT GLOB '*[^0-9]*'""",
    floor="CAST({} AS INTEGER)",
)


def _change(sign: int, row: str) -> str:
    columns = ", ".join(f"{row}.{name} AS {name}" for name in COUNTED_COLUMNS)
    return signed_rows(sign, f"(SELECT {columns})")


_TRIGGERS = {
    "INSERT": [_change(1, "new")],
    "UPDATE": [_change(-1, "old"), _change(1, "new")],
    "DELETE": [_change(-1, "old")],
}


def has_totals(execute: Execute) -> bool:
    """Return whether all the triggers exist."""
    sql = "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND name GLOB 'keeperhub_totals_*'"
    return len(execute(sql, ())) == len(_TRIGGERS)


def build_totals(execute: Execute) -> None:
    """Count every task anew, and create the triggers that are missing."""
    for statement in TOTALS.create():
        execute(statement, ())
    for event, changes in _TRIGGERS.items():
        trigger = f"""CREATE TRIGGER IF NOT EXISTS keeperhub_totals_{event.lower()}
            AFTER {event} ON keeperhub_tasks BEGIN {TOTALS.add(*changes)}; END"""
        execute(trigger, ())
