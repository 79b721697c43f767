"""The routes that describe an organisation: its keys, Safes, balances, cap and tokens.

None of them counts against KeeperHub's rate limit. Each reader returns a ``RequestError`` for a
reply that it cannot use.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeVar

import attrs

from .._values.account import Balance, DailyCap, SupportedToken
from .._values.amounts import MAX_DECIMALS, from_units
from .._values.chains import Chain, find_chain
from .._values.reasons import Problem, Reason
from .._values.transfer import NATIVE, USDC
from .decoding import as_address, as_count, as_detail, as_id, decode
from .replies import NoReply, Reply
from .request_errors import RequestError, read_request_error

T = TypeVar("T")

KEYS_PATH = "/api/keys"
SAFES_PATH = "/api/user/safe"
BALANCES_PATH = "/api/user/wallet/balances"
SPEND_CAP_PATH = "/api/analytics/spend-cap"
# This route is never filtered by chain, because its filter mixes in Ethereum's addresses.
TOKENS_PATH = "/api/supported-tokens"

_COIN_DECIMALS = 18
_NO_CAP = 2**255
_TOO_OLD = Problem(
    Reason.WRONG_ENDPOINT,
    "This KeeperHub server is too old, or the base URL is wrong. An old server pays on a dry run, "
    "or pays a repeated request again, so nothing is sent to it. Upgrade the server.",
)


def _decode_success(answer: Reply | NoReply, shape: type[T]) -> T | None:
    return decode(answer, shape) if isinstance(answer, Reply) and answer.status == 200 else None


@attrs.frozen
class ApiKey:
    key_prefix: str
    scope: str | None = None


@attrs.frozen
class _PageCount:
    total_pages: int = 1


@attrs.frozen
class KeysPage:
    items: list[ApiKey]
    meta: _PageCount = _PageCount()


def read_keys(answer: Reply | NoReply) -> KeysPage | RequestError:
    """Read one page of the organisation's API keys. An older server sends a bare list."""
    if (keys := _decode_success(answer, list[ApiKey])) is not None:
        return KeysPage(keys)
    return _decode_success(answer, KeysPage) or read_request_error(answer)


@attrs.frozen
class Safe:
    id: str
    chain_id: int
    safe_address: str | None = None
    status: Any = None
    is_signing_active: Any = False


@attrs.frozen
class _Safes:
    safes: list[Safe]


def read_paying_safes(answer: Reply | NoReply) -> list[Safe] | RequestError:
    """Read the Safes that pay in the signing wallet's place: those deployed and switched on."""
    if isinstance(answer, Reply) and answer.status == 404:
        return []  # A server that predates Safes does not have the route.
    if body := _decode_success(answer, _Safes):
        paying = [s for s in body.safes if s.status == "deployed" and s.is_signing_active]
        if all(as_id(safe.id) and as_address(safe.safe_address) for safe in paying):
            return paying
    return read_request_error(answer)


def read_safes(answer: Reply | NoReply) -> dict[int, str] | RequestError:
    """Read the address of the paying Safe, by chain id."""
    safes = read_paying_safes(answer)
    if isinstance(safes, RequestError):
        return safes
    return {safe.chain_id: str(safe.safe_address).lower() for safe in safes}


def read_all_safes(answer: Reply | NoReply, chain_id: int) -> set[str] | None:
    """Read a chain's Safes, even those that are switched off, since they may have paid before.

    Even a 404 gives None, because a search that leaves out the paying Safe finds no payment.
    """
    body = _decode_success(answer, _Safes)
    if body is None:
        return None
    safes = (safe for safe in body.safes if safe.chain_id == chain_id)
    return set(filter(None, (as_address(safe.safe_address) for safe in safes)))


@attrs.frozen
class _ListedToken:
    chain_id: Any = None
    token_address: Any = None
    symbol: Any = None


@attrs.frozen
class _ListedTokens:
    tokens: list[_ListedToken]


def read_token_addresses(answer: Reply | NoReply) -> frozenset[str] | RequestError:
    """Read the addresses of the supported tokens, on all EVM chains."""
    if not (body := _decode_success(answer, _ListedTokens)):
        return read_request_error(answer)
    return frozenset(filter(None, (as_address(each.token_address) for each in body.tokens)))


def read_token_with_symbol(answer: Reply | NoReply, chain_id: int, symbol: str) -> str | None:
    """Return the address of the chain's only supported token with this symbol."""
    body = _decode_success(answer, _ListedTokens)
    tokens = body.tokens if body else []
    found = [each for each in tokens if (each.chain_id, each.symbol) == (chain_id, symbol)]
    return as_address(found[0].token_address) if len(found) == 1 else None


@attrs.frozen
class _TokenBalance:
    address: Any = None
    token_address: Any = None
    decimals: Any = None
    balance: Any = None
    balance_raw: Any = None
    error: Any = None


@attrs.frozen
class _ChainBalances:
    chain_id: Any = None
    native_balance_raw: Any = None
    tokens: list[_TokenBalance] | None = None
    supported_tokens: list[_TokenBalance] | None = None
    error: Any = None


@attrs.frozen
class _Balances:
    balances: list[_ChainBalances]
    wallet_address: Any = None


def _amount(raw: object, decimals: object, failed: object) -> Decimal | None:
    units, places = as_count(raw), as_count(decimals)
    if failed or units is None or places is None or places > MAX_DECIMALS:
        return None
    return from_units(units, places)


def _balances_on(chain: Chain, held: _ChainBalances, account: str | None) -> Iterator[Balance]:
    if chain.coin:
        amount = _amount(held.native_balance_raw, _COIN_DECIMALS, held.error)
        yield Balance(chain, NATIVE, chain.coin, amount, account)
    # A chain that failed lists no tokens, which must not read as holding no USDC.
    amounts: dict[str, Decimal | None] = {chain.usdc: None} if chain.usdc else {}
    for token in (*(held.tokens or ()), *(held.supported_tokens or ())):
        if address := as_address(token.token_address or token.address):
            # A token that failed has no error, only a bare "0". A true zero is "0.000000".
            failed = held.error or token.error or token.balance == "0"
            amounts[address] = _amount(token.balance_raw, token.decimals, failed)
    for address, amount in amounts.items():
        yield Balance(chain, address, USDC if address == chain.usdc else address, amount, account)


def read_balances(
    answer: Reply | NoReply, only: Chain | None = None
) -> tuple[Balance, ...] | RequestError:
    """Read one account's balances on the chain ``only``, or on all chains that the SDK knows."""
    if not (body := _decode_success(answer, _Balances)):
        return read_request_error(answer)
    balances: list[Balance] = []
    for held in body.balances:
        chain = only or find_chain(str(as_count(held.chain_id)))
        if chain and chain.id == as_count(held.chain_id):
            balances += _balances_on(chain, held, as_address(body.wallet_address))
    return tuple(balances)


def read_balances_wallet(answer: Reply | NoReply) -> str | RequestError | None:
    """Read the signing wallet from the balances route, whose 404 means that there is none."""
    if isinstance(answer, Reply) and answer.status == 404 and b"No wallet" in answer.body:
        return None
    body = _decode_success(answer, _Balances)
    return as_address(body.wallet_address) if body else read_request_error(answer)


@attrs.frozen
class _SpendCap:
    effective_daily_cap_wei: str | None
    daily_used_wei: str


_ABSENT = object()


@attrs.frozen
class _OldSpendCap:
    daily_used_wei: Any
    effective_daily_cap_wei: Any = _ABSENT


def read_daily_cap(answer: Reply | NoReply) -> DailyCap | RequestError:
    """Read the cap. Its reply is also the sign that the server has dry runs and keys."""
    if not (body := _decode_success(answer, _SpendCap)):
        old = _decode_success(answer, _OldSpendCap)
        lacks_field = old is not None and old.effective_daily_cap_wei is _ABSENT
        lacks_route = isinstance(answer, Reply) and answer.status == 404
        return RequestError(_TOO_OLD) if lacks_field or lacks_route else read_request_error(answer)
    text = body.effective_daily_cap_wei
    limit, used = _NO_CAP if text is None else as_count(text), as_count(body.daily_used_wei)
    if limit is None or used is None:
        return read_request_error(answer)
    if limit >= _NO_CAP:
        return DailyCap(None, from_units(used, _COIN_DECIMALS), None)
    return DailyCap(*(from_units(n, _COIN_DECIMALS) for n in (limit, used, max(limit - used, 0))))


@attrs.frozen
class _Token:
    chain_id: int
    token_address: str
    symbol: str
    decimals: int
    is_stablecoin: Any = False


@attrs.frozen
class _Tokens:
    tokens: list[_Token]


def read_tokens(
    answer: Reply | NoReply, chain_id: int
) -> tuple[SupportedToken, ...] | RequestError:
    """Read the tokens that KeeperHub lists on one chain."""
    if not (body := _decode_success(answer, _Tokens)):
        return read_request_error(answer)
    return tuple(
        SupportedToken(
            address=address,
            symbol=as_detail(token.symbol) or address,
            decimals=token.decimals,
            is_stablecoin=bool(token.is_stablecoin),
        )
        for token in body.tokens
        if token.chain_id == chain_id and (address := as_address(token.token_address))
    )
