"""The driver that the first release's manual gave to other SDKs. Do not change it."""

import http.client
import os
import sqlite3
import time
import urllib.error
import urllib.request
from contextlib import closing

from keeperhub_core import JournalError
from keeperhub_core import machine as m

API_KEY, BASE_URL = os.environ["KEEPERHUB_API_KEY"], os.environ["KEEPERHUB_BASE_URL"]
SCHEMA = """
    CREATE TABLE IF NOT EXISTS tasks (id TEXT PRIMARY KEY, document TEXT);
    CREATE TABLE IF NOT EXISTS executions (id TEXT PRIMARY KEY, task_id TEXT);
"""


def use_journal(command):
    if command.spending_since is not None:
        return JournalError("This journal keeps no budgets.")
    try:
        with closing(sqlite3.connect("tasks.db", timeout=command.timeout)) as db, db:
            db.executescript(SCHEMA + "BEGIN IMMEDIATE")
            found = dict(db.execute("SELECT * FROM tasks WHERE id = ?", [command.task_id]))
            owners = {}
            for execution_id in command.execution_ids:
                owners.update(db.execute("SELECT * FROM executions WHERE id = ?", [execution_id]))
            stored = m.Stored(document=found.get(command.task_id), owners=owners)
            row = command.change(stored) if command.change else None
            if row is None:
                return stored
            db.execute("REPLACE INTO tasks VALUES (?, ?)", [command.task_id, row.document])
            owned = [(execution_id, command.task_id) for execution_id in row.execution_ids]
            db.executemany("INSERT OR IGNORE INTO executions VALUES (?, ?)", owned)
            return m.Stored(document=row.document, owners=owners)
    except (sqlite3.Error, JournalError) as error:
        return JournalError(str(error))


class NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *args):
        return None


def call_service(command):
    headers = {
        "Authorization": f"Bearer {API_KEY}",
        "Content-Type": "application/json",
        "User-Agent": "my-sdk/1.0",
        **dict(command.headers),
    }
    url, body = BASE_URL + command.path, command.body or None
    request = urllib.request.Request(url, body, headers, method=command.method)
    timeout = min(command.timeout, command.write_within or command.timeout)
    try:
        try:
            response = urllib.request.build_opener(NoRedirects).open(request, timeout=timeout)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            names = {name.lower(): value for name, value in response.headers.items()}
            return m.Reply(status=response.status, headers=names, body=response.read())
    except (OSError, http.client.HTTPException) as error:
        refused = isinstance(getattr(error, "reason", None), ConnectionRefusedError)
        return m.NoReply(sent=not refused, cause=type(error).__name__)


def run(machine):
    event = None
    with closing(machine):
        while True:
            now = m.Instant(wall=time.time(), monotonic=time.monotonic())
            command, event = machine.advance(event, now), None
            match command:
                case m.UseJournal():
                    event = use_journal(command)
                case m.CallService():
                    event = call_service(command)
                case m.Wait():
                    time.sleep(command.seconds)
                case m.Notify():
                    print(command.step.message)
                case m.Finish():
                    return command.result
                case _:
                    raise NotImplementedError(command)
