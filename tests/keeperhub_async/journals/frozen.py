"""Loads a journal that ``freeze.py`` made into SQLite or PostgreSQL."""

import contextlib
import json
import sqlite3
import time
from pathlib import Path

import pytest

from keeperhub_async import PostgresJournal, SQLiteJournal
from keeperhub_async.testing import Sandbox
from tests.keeperhub_async.journals.freeze import SERVICE

DIALECTS = ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)]


class FrozenJournal:
    def __init__(self, name):
        self._folder = Path(__file__).parent / name
        self.documents = [each for (each,) in self.query("SELECT document FROM keeperhub_tasks")]

    def _script(self, dialect):
        # Some folders keep the rows of both databases in one file of their own.
        paths = (self._folder / f"{name}.sql" for name in (dialect, "rows"))
        return "".join(path.read_text("utf-8") for path in paths if path.exists())

    def query(self, sql):
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.executescript(self._script("sqlite"))
            return database.execute(sql).fetchall()

    @contextlib.contextmanager
    def sandbox(self, monkeypatch):
        """A sandbox, with every clock turned back to just after the journal's last send."""
        last_send, real = json.loads(self.documents[-1])["sends"][0]["at"], time.time
        since = real() - last_send["wall"] - 5
        monkeypatch.setattr(time, "time", lambda: real() - since)
        with Sandbox(rate_limit=None, poll_interval=0.01) as sandbox:
            sandbox.advance(last_send["server"] - last_send["wall"])
            yield sandbox

    def restore(self, request, sandbox):
        """Return a copy for the sandbox's URL, in the database that ``request.param`` names."""
        journal = SQLiteJournal if request.param == "sqlite" else PostgresJournal
        return journal(self.restore_setting(request, sandbox))

    def restore_setting(self, request, sandbox):
        """Return the path or the URL of such a copy."""
        script = self._script(request.param).replace(SERVICE, sandbox.url)
        if request.param == "sqlite":
            path = request.getfixturevalue("tmp_path") / "journal.db"
            with contextlib.closing(sqlite3.connect(path)) as file:
                file.executescript(f"PRAGMA synchronous = OFF; {script}")
            return path
        postgres = request.getfixturevalue("postgres")
        postgres.run(script, url := postgres.new_url())
        return url
