"""What a batch's first run fixes in the journal, because later runs depend on it."""

import json
from collections.abc import Sequence
from functools import cache, cached_property
from typing import cast

import attrs

from keeperhub_core import Chain, SupportedToken
from keeperhub_core._shared import decode_limits, encode_limits
from keeperhub_core.payouts import PayoutFile, PayoutRefused, TaskIdScheme

from .._client.journal_client import JournalClient
from .._client.sync_client import KeeperHub


def _pin_name(batch: str, chain: Chain, symbol: str | None = None) -> str:
    return f"payout:{batch}:{chain.id}" + (f":token:{symbol}" if symbol else "")


class TokenLookup:
    """Finds a batch's tokens. A symbol keeps the meaning that it had in the batch's first run."""

    def __init__(self, hub: KeeperHub, batch: str, chain: Chain) -> None:
        self._hub = hub
        self._batch = batch
        self._chain = chain
        self.find = cache(self._find)

    @cached_property
    def listed(self) -> Sequence[SupportedToken]:
        """KeeperHub's list. It is read only if it is needed."""
        return self._hub.supported_tokens(self._chain)

    def _find(self, name: str) -> Sequence[SupportedToken]:
        if pinned := self._hub.journal.pin(_pin_name(self._batch, self._chain, name)):
            return [SupportedToken(**json.loads(pinned))]
        return [token for token in self.listed if name in (token.symbol.upper(), token.address)]


def pinned_scheme(journal: JournalClient, batch: str, chain: Chain) -> TaskIdScheme | None:
    """Return how the batch's first run built its task ids, or None if it has not run."""
    return cast(TaskIdScheme | None, journal.pin(_pin_name(batch, chain)))


def check_scheme(journal: JournalClient, file: PayoutFile, *, pin: bool) -> None:
    """Refuse a file that builds its task ids differently from the batch's first run."""
    first = journal.pin(_pin_name(file.batch, file.chain), file.scheme if pin else None)
    if first not in (None, file.scheme):
        had, has, fix = ("without", "one", "Remove it")
        if first == "reference":
            had, has, fix = ("with", "none", "Put it back")
        raise PayoutRefused(
            "scheme_changed",
            f"batch {file.batch} began {had} a reference column, and this file has {has}, so "
            f"every row would be paid again. {fix}; or, if none of these payments was made, use a "
            "new batch name.",
        )


def check_limits(journal: JournalClient, file: PayoutFile, *, pin: bool) -> None:
    """Refuse a run that has forgotten the limits under which the batch ran before.

    Other limits are accepted, since raising a budget is how a batch that stopped at it goes on.
    """
    name = f"payout limits:{file.batch}"
    if journal.limits:
        journal.pin(name, encode_limits(journal.limits) if pin else None)
        return
    earlier = journal.pin(name)
    if earlier is None or "no_limits" in file.allowed:
        return
    if decode_limits(earlier) not in journal.stored_limits():
        raise PayoutRefused(
            "no_limits",
            f"batch {file.batch} ran under limits, and this run has none, so it would pay the rows "
            "that they stopped. Add --limits FILE (in Python, give the client limits=), or store "
            'the same limits with "keeperhub limits set FILE". To go on without them, add '
            '--allow no_limits (in Python, allow=["no_limits"]).',
        )


def pin_batch(journal: JournalClient, file: PayoutFile) -> None:
    """Fix the batch's scheme and symbols, or refuse if another run has fixed different ones."""
    check_scheme(journal, file, pin=True)
    for symbol, token in file.symbols.items():
        document = json.dumps(attrs.asdict(token))
        first = journal.pin(_pin_name(file.batch, file.chain, symbol), document)
        if (address := json.loads(first or document)["address"]) != token.address:
            raise PayoutRefused(
                "token_changed",
                f"another run of batch {file.batch} has just taken {symbol} to mean {address}. "
                "Run the payout again to see the plan with that token.",
            )
