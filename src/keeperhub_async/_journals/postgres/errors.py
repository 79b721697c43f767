"""PostgreSQL's failures, and which of them are worth another try.

This module does not import psycopg, so that the journal can be imported without it.
"""

import re

NO_SUCH_TABLE = "42P01"

# A lost connection, a deadlock, a shutdown or a cancelled statement, a lock's time-out, a
# transaction that was ended for taking too long, and too many connections.
_TRANSIENT_CODES = ("08", "40", "57", "55P03", "25P03", "25P04", "53300")
# libpq gives no code for a failure to connect, so these match its text. An unknown text, as from a
# server that speaks another language, is retried and then quoted.
_REFUSED = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba.conf|permission denied|"
    "not permitted to log in|certificate|does not support SSL|invalid .*value|"
    "unrecognized configuration parameter|unsupported startup parameter|no such (database|user)"
)
_STANDBY = re.compile("read-only|[Hh]ot standby")


class PostgresError(Exception):
    """A failure of the server or the connection. It holds only text, and never a password."""

    def __init__(self, text: str, *, transient: bool, code: str = "") -> None:
        super().__init__(" ".join(text.split()).rstrip("."))
        self.transient = transient
        self.code = code

    @property
    def is_from_server(self) -> bool:
        """Whether a server answered, for example to say that it is starting up."""
        return bool(self.code) or "FATAL:" in str(self)


def statement_error(code: str, text: str) -> PostgresError:
    """Classify a statement's error. One with no code is libpq's own, about the connection."""
    return PostgresError(text, transient=not code or code.startswith(_TRANSIENT_CODES), code=code)


def connection_error(text: str, *, permanent: bool, several_hosts: bool) -> PostgresError:
    """Classify a failure to connect."""
    # If there are several hosts, a standby may be about to take over.
    refused = _REFUSED.search(text) or (not several_hosts and _STANDBY.search(text))
    text = re.sub(r"\s+Is the server running.*\?", ".", text.removeprefix("connection failed: "))
    if "unsupported startup parameter" in text:
        text += "; through PgBouncer, choose a schema with schema=NAME in place of options="
    return PostgresError(text, transient=not (permanent or refused))
