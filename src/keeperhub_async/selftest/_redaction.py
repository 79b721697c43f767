"""Removes what identifies a person or an organisation from a report, and keeps it replayable.

In a request's or a reply's body, a string is kept only under a field that is known to be harmless,
so a field that the server adds later is hidden. In whatever is kept, each address and hash is
replaced by the same placeholder everywhere, so the checks still see which ones are equal.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import attrs

from keeperhub_core._shared import hide_secrets

from ._connection import Exchange

_HIDDEN = "(hidden)"
_KEPT_FIELDS = frozenset(
    """
    abi amount balance balanceRaw chainType code completedAt contractAddress createdAt
    details directType error executionId failureKind field from functionArgs
    functionName hash method nativeBalance nativeBalanceRaw network nextCursor originalExecutionId
    params receiptStatus recipient recipientAddress result revertReason safeAddress scope source
    startedAt status to tokenAddress transactionHash transfer type value verifiedAt walletAddress
    """.split()  # noqa: SIM905
)
_PERSONAL_FIELD = re.compile(r"(name|Name|createdBy)$")
_PUBLIC_ROUTES = ("/api/chains", "/api/supported-tokens")
_SENTENCE_FIELDS = ("error", "details", "revertReason", "result")
_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]{40,})")
_SHORTENED_HEX = re.compile(r"0x[0-9a-fA-F]+(\.\.+|\u2026)[0-9a-fA-F]*")
_URL_PART = re.compile(r"[^/?&=:@]{6,}")
_EMAIL = re.compile(r"""[^\s@"'(<]{1,64}@[^\s@"')>]{1,255}""")


def private_parts(urls: Iterable[str]) -> frozenset[str]:
    """Return the hosts of some URLs, and each part of them that is long enough to be a key."""
    return frozenset(
        part for url in urls for part in (urlsplit(url).hostname, *_URL_PART.findall(url)) if part
    )


class Redactor:
    """Redacts one report. ``private`` holds further words to hide wherever a sentence has them."""

    def __init__(
        self, exchanges: Sequence[Exchange], chain_id: int, private: Iterable[str]
    ) -> None:
        self._chain_id = chain_id
        self._placeholders: dict[str, str] = {}
        bodies = [each.body for each in exchanges if each.path not in _PUBLIC_ROUTES]
        # A name can turn up again inside an error text.
        names = sorted({_HIDDEN, *private, *_names_in(bodies)}, key=len, reverse=True)
        self._names = re.compile(
            rf"(?<!\w)({'|'.join(map(re.escape, names))})(?!\w)", re.IGNORECASE
        )

    def exchange(self, exchange: Exchange) -> dict[str, Any]:
        # A run's id is its execution id. Elsewhere, an id names a user, a key or a Safe.
        keep_ids = exchange.path.startswith("/api/analytics/runs")
        # The query of a Safe's balances has the Safe's id.
        path = exchange.path.partition("?safeId=")[0]
        return attrs.asdict(exchange) | {
            "path": path,
            "request": self._value(exchange.request, "", keep_ids),
            "body": self._value(exchange.body, "", keep_ids),
            "failure": exchange.failure and self.text(exchange.failure),
        }

    def text(self, text: str) -> str:
        text = _SHORTENED_HEX.sub(_HIDDEN, self._identifier(hide_secrets(text)))
        return self._names.sub(_HIDDEN, text)

    def addresses(self, text: str) -> str:
        return _HEX.sub(lambda match: self._placeholder(match[1].lower()), text)

    def _identifier(self, text: str) -> str:
        return _EMAIL.sub(_HIDDEN, self.addresses(text))

    def _placeholder(self, value: str) -> str:
        number = len(self._placeholders) + 1
        return self._placeholders.setdefault(value, f"0x{number:a>{len(value)}}")

    def _value(self, value: Any, field: str, keep_ids: bool) -> Any:
        if isinstance(value, dict):
            if self._is_on_another_chain(value):
                return self._field_names_only(value)
            return {self._identifier(k): self._value(v, k, keep_ids) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(item, field, keep_ids) for item in value]
        if not isinstance(value, str):
            return value
        if field not in _KEPT_FIELDS and not (keep_ids and field == "id"):
            return _HIDDEN
        # Names are looked for only in sentences, since an API key could be named "transfer".
        return self.text(value) if field in _SENTENCE_FIELDS else self._identifier(value)

    def _is_on_another_chain(self, row: dict[str, Any]) -> bool:
        chain = str(row.get("chainId", row.get("network")))
        return chain.isdecimal() and chain != str(self._chain_id)

    def _field_names_only(self, row: dict[str, Any]) -> dict[str, Any]:
        """Hide a balance or a run on another chain, since it may be real money."""
        hidden: dict[str, Any] = dict.fromkeys(map(self._identifier, row), _HIDDEN)
        hidden |= {name: row[name] for name in ("chainId", "network") if name in row}
        if "id" in row:  # The checks count runs by their ids.
            hidden["id"] = self._placeholder(str(row["id"]))
        return hidden


def _names_in(value: Any, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _names_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _names_in(item, field)
    elif isinstance(value, str) and value.strip() and _PERSONAL_FIELD.search(field):
        yield value
