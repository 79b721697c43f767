"""Reading the files that users write. This is the only code in the core that opens a file.

Each function raises ``ValueError`` with a message that follows the file's name.
"""

import re
from os import PathLike
from pathlib import Path
from typing import Any

FilePath = str | PathLike[str]

MIB = 1024 * 1024
_MAX_TOML_BYTES = 4 * MIB
_MAX_TOML_DEPTH = 32
# tomllib takes quadratic time over a key such as a.b.c, so a long one is refused unread.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{_MAX_TOML_DEPTH}}}")


def read_file(path: FilePath, max_bytes: int) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from None
    if len(data) > max_bytes:
        raise ValueError(f"it is larger than {max_bytes // MIB} MiB")
    return data


def read_toml(path: FilePath) -> dict[str, Any]:
    import tomllib  # Importing it is slow, and most programs never read such a file.

    data = read_file(path, _MAX_TOML_BYTES)
    try:
        text = data.decode("utf-8-sig")
        if not _DEEP_KEY.search(text) and _fits(table := tomllib.loads(text), _MAX_TOML_DEPTH):
            return table
    except UnicodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    except RecursionError:
        pass
    raise ValueError(f"its lists and tables are nested more than {_MAX_TOML_DEPTH} deep")


def _fits(value: object, depth: int) -> bool:
    """Return whether the value is nested no more than this deep."""
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_fits(item, depth - 1) for item in items)
