"""Which of PostgreSQL's failures waiting can cure."""

import re

NO_SUCH_TABLE = "42P01"

# A lost connection, a deadlock, a shutdown or a cancelled statement, a lock's time-out, a
# transaction ended for taking too long, and too many connections.
_PASSING_CODES = ("08", "40", "57", "55P03", "25P03", "25P04", "53300")
# libpq gives no code for a failure to connect. Words that are not known here, as from a server
# that speaks another language, are waited out and then quoted.
_REFUSED = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba.conf|permission denied|"
    "not permitted to log in|certificate|does not support SSL|invalid .*value|"
    "unrecognized configuration parameter|unsupported startup parameter"
)
_STANDBY = re.compile("read-only|[Hh]ot standby")


class PostgresError(Exception):
    def __init__(self, words: str, *, passing: bool, code: str = "") -> None:
        super().__init__(" ".join(words.split()).rstrip("."))
        self.passing = passing
        self.code = code


def failure_with_code(code: str, words: str) -> PostgresError:
    """An error without a code is libpq's own, about the connection."""
    return PostgresError(words, passing=not code or code.startswith(_PASSING_CODES), code=code)


def failure_to_connect(words: str, lasting: bool, several_hosts: bool) -> PostgresError:
    # Of several hosts, a standby may be about to take over.
    refused = _REFUSED.search(words) or (not several_hosts and _STANDBY.search(words))
    words = re.sub(r"\s+Is the server running.*\?", ".", words.removeprefix("connection failed: "))
    return PostgresError(words, passing=not (lasting or refused))
