"""Removes what identifies a person or an organisation from a report, and keeps it replayable.

In a request's or a reply's body, a string is kept only under a field that is known to be harmless,
so a field that the server adds later is hidden. In whatever is kept, each address and hash is
replaced by the same placeholder everywhere, so the checks still see which ones are equal.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from keeperhub_core.formatting import hide_secrets

from ._connection import Exchange

_HIDDEN = "(hidden)"
_KEPT_FIELDS = frozenset(
    """
    abi amount balance balanceRaw chainType code completedAt contractAddress createdAt dailyUsedWei
    details directType effectiveDailyCapWei error executionId failureKind field from functionArgs
    functionName hash method nativeBalance nativeBalanceRaw network nextCursor originalExecutionId
    params receiptStatus recipient recipientAddress result revertReason safeAddress scope source
    startedAt status to tokenAddress transactionHash transfer type value verifiedAt walletAddress
    """.split()  # noqa: SIM905
)
_PERSONAL_FIELD = re.compile(r"(name|Name|createdBy)$")
_HEX = re.compile(r"0x[0-9a-fA-F]{40,}")
_EMAIL = re.compile(r"""[^\s@"'(<]{1,64}@[^\s@"')>]{1,255}""")


class Redactor:
    def __init__(self, exchanges: Sequence[Exchange], chain_id: int) -> None:
        self._chain_id = chain_id
        self._placeholders: dict[str, str] = {}
        about_people = [e.body for e in exchanges if e.path in ("/api/user", "/api/keys")]
        # A name can turn up again inside an error text.
        names = sorted({_HIDDEN, *_names_in(about_people)}, key=len, reverse=True)
        self._names = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, names))})(?!\w)")

    def exchange(self, exchange: Exchange) -> dict[str, Any]:
        # A run's id is its execution id. Elsewhere, an id names a user, a key or a Safe.
        keep_ids = exchange.path.startswith("/api/analytics/runs")
        return attrs.asdict(exchange) | {
            "request": self._value(exchange.request, "", keep_ids),
            "body": self._value(exchange.body, "", keep_ids),
            "failure": exchange.failure and self.text(exchange.failure),
        }

    def text(self, text: str) -> str:
        text = _EMAIL.sub(_HIDDEN, hide_secrets(text))
        return self._names.sub(_HIDDEN, self.addresses(text))

    def addresses(self, text: str) -> str:
        return _HEX.sub(lambda match: self._placeholder(match[0].lower()), text)

    def _placeholder(self, value: str) -> str:
        number = len(self._placeholders) + 1
        return self._placeholders.setdefault(value, f"0x{number:a>{len(value) - 2}}")

    def _value(self, value: Any, field: str, keep_ids: bool) -> Any:
        if isinstance(value, dict):
            if value.get("chainId", self._chain_id) != self._chain_id:
                # Balances on other chains are real money, and no check needs more than the fields.
                return {
                    self.addresses(k): v if k == "chainId" else _HIDDEN for k, v in value.items()
                }
            return {self.addresses(k): self._value(v, k, keep_ids) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(item, field, keep_ids) for item in value]
        if not isinstance(value, str):
            return value
        if field not in _KEPT_FIELDS and not (keep_ids and field == "id"):
            return _HIDDEN
        # Names are looked for only in sentences, since an API key could be named "transfer".
        is_sentence = field in ("error", "details", "revertReason", "result")
        return self.text(value) if is_sentence else _EMAIL.sub(_HIDDEN, self.addresses(value))


def _names_in(value: Any, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _names_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _names_in(item, field)
    elif isinstance(value, str) and value.strip() and _PERSONAL_FIELD.search(field):
        yield value
