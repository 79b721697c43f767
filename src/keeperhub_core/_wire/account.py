"""What an organisation holds and may spend. These figures inform people, and decide nothing."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import attrs

from .._runtime.replies import NoReply, Reply
from .._values.amounts import MAX_DECIMALS, from_units
from .._values.chains import Chain, find_chain
from .._values.transfer import NATIVE, USDC
from .decoding import as_address, as_count, decode
from .request_errors import RequestError, read_request_error

KEYS_PATH = "/api/keys"
BALANCES_PATH = "/api/user/wallet/balances"
SPEND_CAP_PATH = "/api/analytics/spend-cap"

DEFAULT_TRANSFER_CAP = Decimal(100)
"""In USD, for one stablecoin transfer. No route tells an organisation's own."""

_COIN_DECIMALS = 18
_NO_CAP = 2**255


@attrs.frozen
class Balance:
    chain: Chain
    token: str
    asset: str
    """Named as ``Transfer.asset`` is. The service's symbols mislead, and anyone can mint one."""
    amount: Decimal | None
    """None where the service could not read it."""


@attrs.frozen
class DailyCap:
    """In native coin: one pool over all chains, for each UTC day."""

    limit: Decimal | None
    used: Decimal
    left: Decimal | None


@attrs.frozen
class _Token:
    address: Any = None
    token_address: Any = None
    decimals: Any = None
    balance_raw: Any = None
    error: Any = None


@attrs.frozen
class _Holdings:
    chain_id: Any = None
    native_balance_raw: Any = None
    tokens: list[_Token] | None = None
    supported_tokens: list[_Token] | None = None
    error: Any = None


@attrs.frozen
class _Balances:
    balances: list[_Holdings]


@attrs.frozen
class _SpendCap:
    effective_daily_cap_wei: str | None
    daily_used_wei: str


def read_key_check(answer: Reply | NoReply) -> RequestError | None:
    if isinstance(answer, Reply) and answer.status == 200:
        # Any web site answers 200, with a page.
        return None if answer.body.lstrip().startswith((b"[", b"{")) else read_request_error(answer)
    return read_request_error(answer)


def _amount(raw: object, decimals: object, error: object) -> Decimal | None:
    units, places = as_count(raw), as_count(decimals)
    # A read that failed shows as "0", beside its error.
    if error or units is None or places is None or places > MAX_DECIMALS:
        return None
    return from_units(units, places)


def _balances_of(held: _Holdings, chain: Chain) -> Iterator[Balance]:
    if chain.coin:
        amount = _amount(held.native_balance_raw, _COIN_DECIMALS, held.error)
        yield Balance(chain, NATIVE, chain.coin, amount)
    listed = (*(held.tokens or ()), *(held.supported_tokens or ()))
    for address, token in {as_address(t.token_address or t.address): t for t in listed}.items():
        if address:
            amount = _amount(token.balance_raw, token.decimals, held.error or token.error)
            yield Balance(chain, address, USDC if address == chain.usdc else address, amount)


def read_balances(answer: Reply | NoReply) -> tuple[Balance, ...] | RequestError:
    """The balances on the chains that this SDK can pay on."""
    body = decode(answer, _Balances) if isinstance(answer, Reply) and answer.status == 200 else None
    if not body:
        return read_request_error(answer)
    return tuple(
        balance
        for held in body.balances
        if (chain := find_chain(str(as_count(held.chain_id))))
        for balance in _balances_of(held, chain)
    )


def read_daily_cap(answer: Reply | NoReply) -> DailyCap | RequestError:
    body = decode(answer, _SpendCap) if isinstance(answer, Reply) and answer.status == 200 else None
    if not body:
        return read_request_error(answer)
    text = body.effective_daily_cap_wei
    limit, used = _NO_CAP if text is None else as_count(text), as_count(body.daily_used_wei)
    if limit is None or used is None:
        return read_request_error(answer)
    if limit >= _NO_CAP:
        return DailyCap(None, from_units(used, _COIN_DECIMALS), None)
    return DailyCap(*(from_units(n, _COIN_DECIMALS) for n in (limit, used, max(limit - used, 0))))
