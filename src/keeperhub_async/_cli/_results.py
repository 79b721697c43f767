"""A payout's results file."""

import csv
import os
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from keeperhub_core import ConfigurationError

from .._journals.base import Journal
from .._journals.sqlite import SQLiteJournal
from ._terminal import printable

_COLUMNS = (
    *("line", "reference", "task_id", "chain", "recipient", "amount", "asset"),
    *("outcome", "paid_earlier", "reason", "execution_id", "transaction_hash", "explorer_link"),
    "message",
)


def _same(one: str | Path, other: str | Path) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def check_results_path(path: Path, source: Path, journal: Journal) -> None:
    """It changes nothing, so that a declined plan leaves earlier results as they were."""
    if _same(path, source):
        raise ConfigurationError("--out is the payout file itself; give the results another name")
    if isinstance(journal, SQLiteJournal):
        database = os.path.realpath(journal.path)
        if any(_same(path, database + suffix) for suffix in ("", "-wal", "-shm")):
            raise ConfigurationError("--out is the journal; give the results another name")
    if not os.path.exists(path) and not os.access(path.parent, os.W_OK | os.X_OK):
        raise ConfigurationError(f"--out: the folder {str(path.parent)!r} is missing or read-only")


def open_results(path: Path) -> TextIO:
    try:
        return path.open("w", encoding="utf-8", newline="")
    except OSError as error:
        raise ConfigurationError(f"--out: {str(path)!r}: {error.strerror}") from None


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "" if value is None else printable(str(value))
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def write_results(file: TextIO, results: Iterable[Mapping[str, Any]]) -> None:
    with file:
        # Quoted throughout: a spreadsheet that splits at semicolons would start a cell at one.
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(_COLUMNS)
        for result in results:
            fields = {**result, **result["transfer"]}
            writer.writerow(_cell(fields.get(name)) for name in _COLUMNS)
