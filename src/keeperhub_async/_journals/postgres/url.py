"""Parses a PostgreSQL URL, so that no error can show any part of its password."""

import contextlib
import re
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from keeperhub_core import ConfigurationError
from keeperhub_core._shared import check_unquoted, redact_url

# If a password has a bare @, / or ?, libpq takes the rest of it for a host, a port or a database,
# and quotes those in its errors.
_SHAPE = re.compile(r"postgres(ql)?://([^@/?\0]*@)?[^@\0]*")
# A password may hold a $, so $NAME is taken for a variable only as a user, host or database, or as
# the value of a parameter.
_VARIABLE = re.compile(r"\$[{(]|[/@=]\$[A-Za-z_]")
_DEFAULTS = {
    "fallback_application_name": "keeperhub-sdk",
    # These let libpq give up a host that has vanished, and try another, within a call's deadline.
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
}
_FIRST_CONNECTION = 3
_MAX_SCHEMA_BYTES = 63  # PostgreSQL would silently shorten a longer name.


class DatabaseURL:
    """The settings in a URL. Only ``redacted`` and ``database`` are safe to print."""

    def __init__(self, url: str) -> None:
        check_unquoted("journal", url)
        given = None
        if isinstance(url, str) and _VARIABLE.search(url):
            raise ConfigurationError(
                "The journal's URL holds a variable that nothing has expanded. Write its value "
                "instead, or %24 for a $ that is meant."
            )
        if isinstance(url, str) and _SHAPE.fullmatch(url):
            with contextlib.suppress(psycopg.Error, UnicodeError):  # Their texts quote the URL.
                libpq_url, self.schema = _take_schema(url)
                given = {name: str(value) for name, value in conninfo_to_dict(libpq_url).items()}
        if given is None or not re.fullmatch("[0-9,]*", given.get("port", "")):
            raise ConfigurationError(
                "The journal's URL must look like postgresql://user:password@host:5432/database, "
                "with only schema and libpq's parameters, and any @ / ? & or % in a value "
                "percent-encoded."
            )
        host = given.get("host") or given.get("hostaddr", "")
        port = f":{given['port']}" if given.get("port") else ""
        self.redacted = redact_url(url)
        self.database = f"postgresql://{host}{port}/{given.get('dbname', '')}"
        self.has_several_hosts = "," in host
        self.settings = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        if self.has_several_hosts:
            self.settings.setdefault("target_session_attrs", "read-write")

        timeout = self.settings["connect_timeout"]
        per_host = int(timeout) if timeout.isdecimal() else 0
        last_host = max(per_host if "connect_timeout" in given else 0, _FIRST_CONNECTION)
        self.first_connection_timeout = per_host * host.count(",") + last_host
        """How many seconds to keep trying a server that has never answered."""


def _take_schema(url: str) -> tuple[str, str | None]:
    """Split off the ``schema`` parameter, which is this SDK's own and not libpq's."""
    base, _, query = url.partition("?")
    others = [each for each in query.split("&") if not each.startswith("schema=")]
    values = re.findall("(?:^|&)schema=([^&]*)", query)
    if not values:
        return url, None
    schema = unquote(values[0], errors="strict")
    check_unquoted("schema", schema)
    if values[1:] or not (schema.isprintable() and 0 < len(schema.encode()) <= _MAX_SCHEMA_BYTES):
        raise ConfigurationError(
            f"The journal's URL may name one schema, of 1 to {_MAX_SCHEMA_BYTES} bytes."
        )
    return f"{base}?{'&'.join(others)}", schema
