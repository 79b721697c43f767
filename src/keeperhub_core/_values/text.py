"""Reading other people's text, and making text safe to show, log or store."""

import json
import re
import unicodedata
from itertools import accumulate
from typing import Any

_JOINERS = "\u200c\u200d"
_MAX_JSON_DEPTH = 100
_STRING_OR_SCALARS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)


def load_json(source: str | bytes, **options: Any) -> Any:
    """Do what ``json.loads`` does, but raise ``RecursionError`` for over 100 levels of nesting.

    Libraries that AgentKit imports raise Python's recursion limit so far that ``json.loads`` would
    overflow the stack, which kills the process.
    """
    text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
    if text.count("[") + text.count("{") > _MAX_JSON_DEPTH:
        steps = (1 if each in "[{" else -1 for each in _STRING_OR_SCALARS.sub("", text))
        if any(depth > _MAX_JSON_DEPTH for depth in accumulate(steps)):
            raise RecursionError(f"the JSON is nested more than {_MAX_JSON_DEPTH} deep")
    return json.loads(text, **options)


def quote_value(value: object) -> str:
    """A caller's value, short and printable, to quote in a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a number too large to show"
    try:
        text = repr(value)
    except (RecursionError, ValueError):  # It is nested too deeply, or holds a huge number.
        return f"a {type(value).__name__} too large to show"
    return text if len(text) <= 80 else text[:77] + "..."


def printable(text: str) -> str:
    """Escape every character that could add a line, move the cursor or reorder what is shown."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def readable(text: str) -> str:
    """Escape what ``printable`` does, except the spaces and joiners that names are written with."""
    if text.isprintable():
        return text
    return "".join(c if _is_writing(c) else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str) -> str:
    """Write a count with its noun, such as "1 row" or "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spreadsheet_cell(text: str) -> str:
    """Return text that a spreadsheet will show and never run as a formula.

    Control characters are escaped, and a formula gets a leading ``'``. Other text is unchanged.
    Write the CSV with ``csv.QUOTE_ALL``, because a spreadsheet that splits at semicolons would
    otherwise start a new cell at one.
    """
    text = readable(text)
    visible = unicodedata.normalize("NFKC", text).lstrip(" \u1680" + _JOINERS)
    is_formula = visible.startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def _is_writing(char: str) -> bool:
    # Names contain wide and non-breaking spaces, and joiners, which Python calls unprintable.
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"


POSTGRES_SCHEMES = ("postgresql://", "postgres://")

_API_KEY = re.compile(r"\b(kh|wfb)_[\w-]+")
# A node's URL can hold its secret in any part, even the host. The second pattern is an argument
# such as "base-sepolia=node.example/secret", whose scheme was left out.
_ANY_URL = re.compile(r"\S*://\S+|[\w-]+=\S*/\S*")
_QUOTED_URL = re.compile(r"""(?<!\w)(['"])\S*://\S+""")
# A parameter's name can be percent-encoded, so only the names known to be harmless are kept.
_HARMLESS_PARAMETER = re.compile(
    r"(?:^|&)((?:host|hostaddr|port|dbname|user|options|schema|sslmode)=[^&]*)"
)


def hide_secrets(text: str, *, urls: bool = True, api_key: str | None = None) -> str:
    """Return ``text`` with its API keys and URLs replaced by placeholders.

    Args:
        text: A message, a traceback or a reply.
        urls: If false, only URLs in quotes are hidden. Use that for the SDK's own messages, which
            quote what the user gave them and write only harmless URLs without quotes.
        api_key: Hide this key and nothing else, for data whose other contents must not change.
    """
    if api_key is not None:
        return text.replace(api_key, "kh_hidden") if _API_KEY.match(api_key) else text
    return _API_KEY.sub("(hidden)", (_ANY_URL if urls else _QUOTED_URL).sub("(hidden)", text))


def redact_url(url: str) -> str:
    """Return a database's URL without its password, or any parameter that could be a secret.

    Args:
        url: A URL such as ``postgresql://user:password@host/database?sslmode=require``.
    """
    address, _, query = re.sub(r"(://[^:@/]*):[^@]*@", r"\1@", url).partition("?")
    kept = _HARMLESS_PARAMETER.findall(query)
    return f"{address}?{'&'.join(kept)}" if kept else address
