"""The SQLite journal."""

from .journal import SQLiteJournal, advice_for_quoted_path

__all__ = ["SQLiteJournal", "advice_for_quoted_path"]
