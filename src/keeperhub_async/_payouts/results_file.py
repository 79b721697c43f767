"""Keeps a payout's results in a CSV file that is complete at every moment.

The file is never written in place. Each version is written beside it and renamed over it, so a
reader, or a run that is killed, always leaves a whole file. A lock makes runs that share the file
take turns, because each knows only its own progress and would overwrite the other's.
"""

import contextlib
import csv
import io
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from keeperhub_core import ConfigurationError, KeeperHubError
from keeperhub_core._shared import HELD, spreadsheet_cell
from keeperhub_core.payouts import RowResult

from .._output_files import OutputKind, is_stream

_COLUMNS = (
    *("line", "reference", "task_id", "chain", "recipient", "amount", "asset"),
    *("outcome", "paid_earlier", "reason", "execution_id", "transaction_hash", "explorer_link"),
    "message",
)
_RESULTS = OutputKind("a results file", (b'"line","reference","task_id","chain","recipient"',))
LARGE_FILE_ROWS = 200
# These are the seconds for which an outcome may wait to be written. Each write is the whole file.
_WRITE_INTERVAL = 0.2
_LARGE_FILE_WRITE_INTERVAL = 60.0


class ResultsNotWritten(KeeperHubError):
    """A payout's results file could not be written. Running the payout again writes it."""


def check_results_path(path: str | os.PathLike[str], *, journal: str | None) -> None:
    """Check where a payout's results would go, without touching the file.

    Args:
        path: The results file.
        journal: The journal's file, as ``hub.journal.path`` gives it.

    Raises:
        ConfigurationError: The path is part of the journal, holds anything but earlier results, or
            cannot be written to.
    """
    target = Path(os.path.realpath(path))
    for suffix in ("", "-journal", "-wal", "-shm") if journal else ():
        own = Path(os.path.realpath(journal or "") + suffix)
        if own == target or (own.exists() and target.exists() and own.samefile(target)):
            raise ConfigurationError("--out is the journal; give the results another name")
    try:
        _RESULTS.check(Path(path))
    except OSError as error:
        raise ConfigurationError(f"--out: cannot write {str(path)!r}: {error.strerror}.") from None


class ResultsFile:
    """Call ``try_lock`` until it succeeds, then ``open``, and in the end always ``close``.

    A pipe or a device cannot be rewritten, so it is written once, by ``close``.
    """

    def __init__(self, path: str | os.PathLike[str], own_columns: Sequence[str]) -> None:
        self._is_stream = is_stream(Path(path))
        self._path = Path(path if self._is_stream else os.path.realpath(path))
        self._header = _csv_line([*_COLUMNS, *map(_distinct_name, own_columns)])
        self._lines: dict[int, str] = {}
        self._file_lock = FileLock(self._sibling("lock"), thread_local=False)
        self._write_lock = threading.Lock()
        self._changed = False
        self._closed = threading.Event()

    def try_lock(self) -> bool:
        """Take this run's turn, or return False if another run is writing the file."""
        with self._reporting_errors():
            try:
                return self._is_stream or bool(self._file_lock.acquire(blocking=False))
            except Timeout:
                return False

    def open(self, results: Iterable[RowResult]) -> None:
        """Write the first version, and from then on write each change in the background."""
        self._lines = {result.row.line: _result_line(result) for result in results}
        self._changed = True
        self.flush()
        threading.Thread(target=self._write_changes, daemon=True).start()

    def update(self, result: RowResult) -> None:
        """Change one row. This does not block, and does nothing before ``open``."""
        if self._lines:
            self._lines[result.row.line] = _result_line(result)
            self._changed = True

    def flush(self) -> None:
        """Return once every change is on the disk."""
        with self._write_lock, self._reporting_errors():
            if self._changed and not self._is_stream:
                self._changed = False
                try:
                    self._replace()
                except BaseException:
                    self._changed = True
                    raise

    def close(self) -> None:
        self._closed.set()
        try:
            self.flush()
            if self._is_stream and self._lines:
                with self._reporting_errors(), _RESULTS.writing(self._path) as stream:
                    stream.write(self._contents())
        finally:
            self._lines, self._changed = {}, False
            self._file_lock.release(force=True)

    def _write_changes(self) -> None:
        is_large = len(self._lines) >= LARGE_FILE_ROWS
        while not self._closed.wait(_LARGE_FILE_WRITE_INTERVAL if is_large else _WRITE_INTERVAL):
            # The run itself flushes before it sends more, and reports an error that lasts.
            with contextlib.suppress(ResultsNotWritten):
                self.flush()

    def _replace(self) -> None:
        temporary = self._sibling("tmp")
        temporary.unlink(missing_ok=True)  # A killed run may have left it.
        with _RESULTS.writing(self._path, temporary) as stream:
            stream.write(self._contents())

    def _contents(self) -> str:
        return "".join([self._header, *self._lines.values()])

    def _sibling(self, suffix: str) -> Path:
        return self._path.with_name(f".{self._path.name}.{suffix}")

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"The results could not be written to {self._path}: {error.strerror}."
            raise ResultsNotWritten(message) from error


def _distinct_name(header: str) -> str:
    return f"{header} (from the file)" if header.lower() in _COLUMNS else header


def _result_line(result: RowResult) -> str:
    fields = result.to_dict()
    fields |= fields["transfer"]
    if fields.get("reason") in HELD:
        fields["outcome"] = "held"
    return _csv_line([*map(fields.get, _COLUMNS), *result.row.other_cells])


def _csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else spreadsheet_cell(str(value))
