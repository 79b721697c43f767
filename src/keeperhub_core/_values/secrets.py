"""Removes credentials from text before it is shown, logged or stored."""

import re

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
