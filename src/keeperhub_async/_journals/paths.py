"""Refuses the paths that are slips. Each would open a new journal, which knows of no payment."""

import os
import re

from keeperhub_core import ConfigurationError
from keeperhub_core._shared import check_unquoted

_VARIABLE = re.compile(r"\$[A-Za-z_{(]|%[A-Za-z_]\w*%|\{\{")
_DATABASE = re.compile(
    r"""\s*( postgres(ql)?/+[^/]*@
        | (?![A-Za-z]:[\\/]) (//)? [^/\\]* (: | @.*/)   # user:password@, user@host/ or host:port
        | (host|hostaddr|port|dbname|user|password|service) \s* =
        | .*\?\w+= )""",
    re.IGNORECASE | re.VERBOSE,
)


def resolve_path(name: str, path: str) -> str:
    """Return the absolute path that a setting means, or raise ``ConfigurationError``.

    No error shows the value, which may be a database's URL with its password.
    """
    check_unquoted(name, path)
    expanded = os.path.expanduser(path)
    if not path.strip() or "\0" in path:
        why = "is empty or is not a path. Give a path or a postgresql:// URL, or leave it unset."
    elif _DATABASE.match(path):
        why = (
            "looks like a database; give that as text, in the form "
            "postgresql://user:password@host:5432/database. If it is a file, give its full path."
        )
    elif _VARIABLE.search(path) or expanded.startswith("~"):
        why = "holds a variable or a ~ that nothing has expanded. Write the full path instead."
    else:
        return os.path.abspath(expanded)
    raise ConfigurationError(f"The value of {name} {why}")
