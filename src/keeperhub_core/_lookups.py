"""The look-ups, which move no money: of the account, of tokens, and of what a contract returns."""

import re
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

import attrs

from ._runtime.commands import CallNode, Flow
from ._runtime.context import CallContext
from ._runtime.deadline import GaveUp
from ._runtime.pacing import Priority
from ._values.account import Account, Balance, DailyCap, LookupFailed, SupportedToken
from ._values.chains import Chain
from ._values.contracts.call import ContractRead
from ._values.contracts.errors import NoReturnData, ReadFailed, ReadReverted
from ._values.reasons import Problem, Reason
from ._values.time import DAY, HOUR, elapsed
from ._wire import account as wire
from ._wire import lookups, node
from ._wire.calls import ROUTE, read_body, read_result
from ._wire.execute import execute_path
from ._wire.replies import NoReply, Reply
from ._wire.request_errors import RequestError

T = TypeVar("T")

# A person is usually waiting for these answers, so an outage is reported well before the deadline.
_ATTEMPTS = 3
_PAYING_SCOPES = {"mcp:write", "mcp:admin"}

_NO_DATA = re.compile(r'Contract returned no data|could not decode result data \(value="0x"')


def _ask(
    call: CallContext,
    request: Callable[[], Flow[Reply | NoReply]],
    read: Callable[[Reply | NoReply], T | RequestError],
) -> Flow[T | Problem]:
    """Make the request and read its reply. An outage gets a few attempts."""
    problem = Problem(Reason.DEADLINE, "The deadline came before KeeperHub answered.")
    try:
        for attempt in count(1):
            result = read((yield from request()))
            if not isinstance(result, RequestError):
                return result
            problem = result.problem
            if not result.retryable or attempt == _ATTEMPTS:
                break
            yield from call.back_off(result.retry_after)
    except GaveUp:
        pass
    return problem


def _get(
    call: CallContext, subject: str, path: str, read: Callable[[Reply | NoReply], T | RequestError]
) -> Flow[T]:
    """Request ``path`` and read the reply, or raise ``LookupFailed``."""
    result = yield from _ask(call, partial(call.request, path), read)
    if isinstance(result, Problem):
        raise LookupFailed(result.message, subject=subject, reason=result.reason)
    return result


def account(call: CallContext, key_prefix: str) -> Flow[Account]:
    scopes = yield from _key_scopes(call, key_prefix)
    # Two keys can share a prefix. If their scopes differ, the scope of this one is not known.
    known, scope = (True, scopes.pop()) if len(scopes) == 1 else (False, None)
    can_pay = scope is None or not _PAYING_SCOPES.isdisjoint(scope.split())
    wallet = yield from signing_wallet(call)
    safes = yield from _get(call, "safes", wire.SAFES_PATH, wire.read_safes)
    return Account(can_pay=can_pay if known else None, key_scope=scope, wallet=wallet, safes=safes)


def _key_scopes(call: CallContext, key_prefix: str) -> Flow[set[str | None]]:
    scopes: set[str | None] = set()
    for number in count(1):
        path = f"{wire.KEYS_PATH}?limit=200&page={number}"
        page = yield from _get(call, "key", path, wire.read_keys)
        scopes.update(key.scope for key in page.items if key.key_prefix == key_prefix)
        if number >= page.meta.total_pages or not page.items:
            break
    return scopes


def signing_wallet(call: CallContext) -> Flow[str | None]:
    # The user route answers 400 to an old key that has no recorded creator, and null when its own
    # look-up fails. The balances route is slower, but gives the address in both cases.
    try:
        if wallet := (yield from _get(call, "wallet", lookups.USER_PATH, lookups.read_wallet)):
            return wallet
    except LookupFailed as error:
        if error.reason != Reason.INVALID_INPUT:
            raise
    return (yield from _get(call, "wallet", wire.BALANCES_PATH, wire.read_balances_wallet))


def balances(call: CallContext, only: Chain | None) -> Flow[tuple[Balance, ...]]:
    """Read the signing wallet's balances, and replace them on each chain where a Safe pays."""
    safes = yield from _get(call, "safes", wire.SAFES_PATH, wire.read_paying_safes)
    read = partial(wire.read_balances, only=only)
    by_chain: dict[int, list[Balance]] = {}
    for balance in (yield from _get(call, "balances", wire.BALANCES_PATH, read)):
        by_chain.setdefault(balance.chain.id, []).append(balance)
    for safe in (safe for safe in safes if safe.chain_id in by_chain):
        address, path = str(safe.safe_address).lower(), f"{wire.BALANCES_PATH}?safeId={safe.id}"
        try:
            held = yield from _get(call, "balances", path, read)
        except LookupFailed:
            held = ()
        unread = [attrs.evolve(b, amount=None, account=address) for b in by_chain[safe.chain_id]]
        by_chain[safe.chain_id] = [b for b in held if b.account == address] or unread
    return tuple(balance for on_chain in by_chain.values() for balance in on_chain)


def daily_cap(call: CallContext) -> Flow[DailyCap]:
    return _get(call, "daily cap", wire.SPEND_CAP_PATH, wire.read_daily_cap)


def supported_tokens(call: CallContext, chain: Chain) -> Flow[tuple[SupportedToken, ...]]:
    return _get(call, "tokens", wire.TOKENS_PATH, partial(wire.read_tokens, chain_id=chain.id))


def has_direct_runs(call: CallContext) -> Flow[bool]:
    path = lookups.runs_path(0, call.now.wall + DAY, 1)
    page = yield from _get(call, "runs", path, lookups.read_runs)
    return bool(page.runs)


def node_chain_id(call: CallContext, chain: Chain) -> Flow[int]:
    try:
        timeout = call.timeout(call.client.policy.request_timeout)
        request = CallNode(chain_id=chain.id, body=node.request("eth_chainId"), timeout=timeout)
        return node.read_number((yield request))
    except (node.Unreadable, GaveUp):
        message = f"The node for {chain.name} gives no usable answer."
        raise LookupFailed(message, subject="node", reason=Reason.UNAVAILABLE) from None


def read_contract(call: CallContext, read: ContractRead) -> Flow[Any]:
    """Return the function's result, or raise ``ReadFailed``. A read cannot broadcast."""
    body = read_body(read.chain.id, read.contract, read.function, read.args).encode()
    request = partial(call.request, execute_path(ROUTE), Priority.SIMULATE, body)
    result = yield from _ask(call, request, partial(read_result, function=read.function))
    if not isinstance(result, Problem):
        return result
    error = ReadFailed
    if result.reason == Reason.WOULD_REVERT:
        error = ReadReverted
    elif _NO_DATA.match(result.detail or ""):
        error = NoReturnData
    raise error(result.message, reason=result.reason, detail=result.detail)


class ServiceLookups:
    """What an operation can ask KeeperHub before its dry run. See ``Service``."""

    def __init__(self, context: CallContext) -> None:
        self._context = context

    def read(self, read: ContractRead) -> Flow[Any]:
        return read_contract(self._context, read)

    def listed_tokens(self) -> Flow[frozenset[str] | Problem]:
        """The client keeps the list for an hour. An outage is waited out, as in a dry run."""
        context, client = self._context, self._context.client
        while not (read_at := client.tokens_read_at) or elapsed(read_at, context.now) > HOUR:
            result = wire.read_token_addresses((yield from context.request(wire.TOKENS_PATH)))
            if not isinstance(result, RequestError):
                client.listed_tokens, client.tokens_read_at = result, context.now
                break
            cause = result.problem
            # "No answer" is the reason for a lost send. A lost read moved nothing.
            reason = Reason.UNAVAILABLE if cause.reason == Reason.NO_ANSWER else cause.reason
            message = f"{cause.message} Its list of tokens is needed to check the recipient."
            context.last_problem = Problem(reason, message, cause.detail, cause.request_id)
            if not result.retryable:
                return context.last_problem
            yield context.notify("setback", message)
            yield from context.back_off(result.retry_after)
        return client.listed_tokens
