"""Moves a journal to another database, so that at no moment can both copies pay.

Each journal has at most one mark, and is refused to every client unless it has none or is
``arrived``. A move makes three commits, and a process may be killed after any of them:

    Commit                                  Source      Destination         Running it again
    1. Reserve the empty destination.       in use      arriving, empty     copies
    2. Retire the source.                   retired     arriving, empty     copies
    3. Store the rows in the destination.   retired     arrived             does nothing

The rows are copied and checked before the second commit, in transactions that are still open, so a
copy that fails leaves the source in use. The source keeps its rows, and names its destination by a
random id, so that it can never be copied to a second one.
"""

import contextlib
import hashlib
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, Protocol, TypeVar

import attrs

from keeperhub_core import JournalError

from . import schema
from .tables import Execute, placeholders

T = TypeVar("T")

_MARKS = "keeperhub_move"
_PAGE_SIZE = 500
_RESERVE_TIMEOUT = 30.0
_COPY_TIMEOUT = 3600.0


class Database(Protocol):
    """What a move needs of a journal."""

    @property
    def location(self) -> str: ...

    def exclusively(self, work: Callable[[Execute], T], timeout: float) -> T: ...


@attrs.frozen
class Table:
    name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]


@attrs.frozen
class _Mark:
    state: Literal["arriving", "arrived", "retired"]
    move_id: str
    other: str
    """The location of the move's other journal."""


def check_in_use(execute: Execute, location: str) -> None:
    """Raise ``JournalError`` if the journal has been retired, or is an unfinished copy."""
    _check_mark(_read_mark(execute), location)


def list_tables() -> list[Table]:
    """Return the tables to copy. They are read from the schema, so none can be forgotten."""
    with contextlib.closing(sqlite3.connect(":memory:")) as database:

        def names(sql: str, name: str) -> tuple[str, ...]:
            return tuple(each for (each,) in database.execute(sql, (name,)))

        for statement in schema.STATEMENTS:  # What differs between dialects is left out.
            database.execute(statement.format_map(defaultdict(str)))
        columns = "SELECT name FROM pragma_table_info(?)"
        key = f"{columns} WHERE pk ORDER BY pk"
        tables = names("SELECT name FROM sqlite_master WHERE type = 'table' AND name <> ?", _MARKS)
        return [Table(table, names(columns, table), names(key, table)) for table in tables]


def move(source: Database, destination: Database) -> int:
    """Copy, check and retire ``source``, or finish doing so. Return the number of tasks."""
    tasks, mark = source.exclusively(
        lambda execute: (_count(execute, "keeperhub_tasks"), _read_mark(execute)), _RESERVE_TIMEOUT
    )
    if not tasks:
        _check_mark(mark, source.location)
        raise JournalError(f"The journal {source.location} has no tasks; check its path or URL.")
    reserve = partial(_reserve, source, destination, mark)
    move_id = destination.exclusively(reserve, _RESERVE_TIMEOUT)
    return destination.exclusively(partial(_fill, source, destination, move_id), _COPY_TIMEOUT)


def _reserve(
    source: Database, destination: Database, source_mark: _Mark | None, execute: Execute
) -> str:
    """Keep clients out of the destination, and return the move's id."""
    mark = _read_mark(execute)
    if (
        mark
        and source_mark
        and (source_mark.state, source_mark.move_id) == ("retired", mark.move_id)
    ):
        return mark.move_id
    _check_mark(source_mark, source.location)
    if mark and mark.state == "arriving" and mark.other == source.location:
        return mark.move_id
    _check_mark(mark, destination.location)
    if any(_count(execute, table.name) for table in list_tables()):
        raise JournalError(
            f"The journal {destination.location} has been used, and journals cannot be merged. "
            "Copy to a new file, or to an empty database or schema."
        )
    mark = _Mark("arriving", uuid.uuid4().hex, source.location)
    _write_mark(execute, mark)
    return mark.move_id


class _DestinationError(Exception):
    """Carries the destination's error past the source, which would take it for its own."""


def _fill(source: Database, destination: Database, move_id: str, execute: Execute) -> int:
    def write(sql: str, values: Sequence[object]) -> list[Any]:
        try:
            return execute(sql, values)
        except Exception as error:
            raise _DestinationError(error) from None

    def copy_and_retire(read: Execute) -> None:
        mark = _read_mark(read)
        if not (mark and mark.move_id == move_id):
            _check_mark(mark, source.location)  # Another command may have been quicker.
        write("ROLLBACK TO SAVEPOINT reserved", ())  # The source may run this function again.
        for table in list_tables():
            _copy(table, read, write)
        _write_mark(read, _Mark("retired", move_id, destination.location))

    mark = _read_mark(execute)
    if mark and (mark.state, mark.move_id) == ("arriving", move_id):
        _write_mark(execute, _Mark("arrived", move_id, source.location))
        execute("SAVEPOINT reserved", ())
        try:
            source.exclusively(copy_and_retire, _COPY_TIMEOUT)
        except _DestinationError as carrier:
            raise carrier.args[0] from None
    check_in_use(execute, destination.location)
    return _count(execute, "keeperhub_tasks")


def _copy(table: Table, read: Execute, write: Execute) -> None:
    """Copy one table, and compare what the destination then holds with what was read."""
    insert = f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES "
    checksum = 0
    for rows in _pages(read, table):
        values = [value for row in rows for value in row]
        write(insert + ", ".join([f"({placeholders(table.columns)})"] * len(rows)), values)
        checksum += _checksum(rows)
    is_whole = _count(write, table.name) == _count(read, table.name)
    if not is_whole or sum(map(_checksum, _pages(write, table))) != checksum:
        raise JournalError(
            f"The copy of the table {table.name} differs from its source, so the journal was not "
            'moved. "keeperhub doctor" checks the source for damage.'
        )


def _pages(execute: Execute, table: Table) -> Iterator[list[Any]]:
    key, select = ", ".join(table.key), f"SELECT {', '.join(table.columns)} FROM {table.name}"
    order = f"ORDER BY {key} LIMIT {_PAGE_SIZE}"
    rows = execute(f"{select} {order}", ())
    while rows:
        yield rows
        last = [rows[-1][table.columns.index(column)] for column in table.key]
        rows = execute(f"{select} WHERE ({key}) > ({placeholders(last)}) {order}", last)


def _checksum(rows: list[Any]) -> int:
    """Return a sum of hashes, which does not depend on how a database orders its rows."""
    return sum(int.from_bytes(hashlib.sha256(repr(row).encode()).digest()) for row in rows)


def _count(execute: Execute, table: str) -> int:
    return int(execute(f"SELECT count(*) FROM {table}", ())[0][0])


def _read_mark(execute: Execute) -> _Mark | None:
    rows = execute(f"SELECT state, move_id, other FROM {_MARKS}", ())
    return _Mark(*rows[0]) if rows else None


def _write_mark(execute: Execute, mark: _Mark) -> None:
    sql = f"""INSERT INTO {_MARKS} VALUES (1, ?, ?, ?) ON CONFLICT (only_row) DO UPDATE
        SET state = excluded.state, move_id = excluded.move_id, other = excluded.other"""
    execute(sql, attrs.astuple(mark))


def _check_mark(mark: _Mark | None, location: str) -> None:
    if mark and mark.state == "arriving":
        raise JournalError(
            f"The journal {location} is an unfinished copy of {mark.other}. Run the same "
            '"keeperhub copy-journal" again.'
        )
    if mark and mark.state != "arrived":
        raise JournalError(
            f"The journal {location} is retired: it has moved to {mark.other}. Use that one. If "
            '"keeperhub copy-journal" did not finish, run it again with the same two journals.'
        )
