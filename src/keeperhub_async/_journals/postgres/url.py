"""A PostgreSQL URL, read so that no part of its password can be shown."""

import contextlib
import re

import psycopg
from psycopg.conninfo import conninfo_to_dict

from keeperhub_core import ConfigurationError

# With a bare @, / or ? in a password, libpq takes the rest of it for a host, a port or a
# database, and quotes those in its errors.
_SHAPE = re.compile(r"postgres(ql)?://([^@/?\0]*@)?[^@\0]*")
_DEFAULTS = {
    "fallback_application_name": "keeperhub-sdk",
    # So that a host which has vanished is given up, and another tried, within one time-out.
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
}


class Address:
    """Its ``str`` names the database, and is safe to show."""

    def __init__(self, url: str) -> None:
        given = None
        if isinstance(url, str) and _SHAPE.fullmatch(url):
            with contextlib.suppress(psycopg.Error, UnicodeError):  # Their texts quote the URL.
                given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        if given is None or not re.fullmatch("[0-9,]*", given.get("port", "")):
            raise ConfigurationError(
                "the journal's URL must look like postgresql://user:password@host:5432/database, "
                "with only libpq's parameters, and any @ / ? & or % in a value percent-encoded"
            )
        host = given.get("host") or given.get("hostaddr", "")
        port = f":{given['port']}" if given.get("port") else ""
        self._shown = f"postgresql://{host}{port}/{given.get('dbname', '')}"
        self.has_several_hosts = "," in host
        self.settings = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        if self.has_several_hosts:
            self.settings.setdefault("target_session_attrs", "read-write")

    def __str__(self) -> str:
        return self._shown
