"""What a journal knows of a run that no task owned when KeeperHub listed it."""

import math
import re
from decimal import Decimal

import attrs

from .._operations.base import Operation
from .._operations.call import CallOperation
from .._operations.run_details import RunDetails
from .._operations.transfer import TransferOperation
from .._values.amounts import from_units
from .._values.chains import find_chain
from .._values.contracts.call import ERC20_FUNCTIONS, NATIVE_DECIMALS
from .._values.contracts.parameters import keccak
from .._values.contracts.token_functions import token_function
from .._values.operations import Spending
from .._values.transfer import NATIVE, USDC, Transfer
from .storage import UNKNOWN_TOKEN, RunQuery

_UNITS = re.compile(r"[0-9]{1,78}")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_PAYERS_NAME = re.compile(r"arg0|from|src|sender|owner", re.IGNORECASE)
"""Tells the two addresses of ``transferFrom`` apart."""
_AMOUNTS_NAME = re.compile(r"amount|value", re.IGNORECASE)
"""Tells the amount from a variant's other numbers. Failing that, the greatest is counted."""
_WORD = 64
"""The hex digits of one argument in calldata."""


@attrs.frozen
class Acceptance:
    """A person's statement that a run is not the payment of any task."""

    at: float
    note: str | None = None
    by: str | None = None


@attrs.frozen(kw_only=True)
class StoredRun:
    id: str
    started_at: float = 0.0
    """By the server's clock."""
    status: str = ""
    """The word in KeeperHub's list of runs: ``success``, ``error`` or ``running``."""
    hash: str | None = None
    listed_by: tuple[str, ...] = ()
    """The fingerprints of the API keys whose list shows it. A journal can serve several wallets."""
    details: RunDetails = attrs.field(factory=RunDetails)
    """Until its status has been read, this holds only the kind and the chain."""
    is_read: bool = False
    is_final: bool = False
    """Its status had nothing more to tell when it was read."""
    is_other_programs: bool = False
    """It began while a client of this journal was running, so no lost journal holds its task."""
    acceptance: Acceptance | None = None

    @property
    def is_closed(self) -> bool:
        """Whether a person has accepted it, or it has failed for certain."""
        return self.acceptance is not None or self.details.paid is False

    @property
    def party(self) -> str:
        """The only recipient or contract whose tasks it can hold, or "" if it can hold any."""
        details = self.details
        if details.kind == TransferOperation.kind and details.recipient:
            return details.recipient
        if details.kind == CallOperation.kind and details.contract:
            return details.contract
        can_match = details.recipient or details.contract or details.input or details.arrivals
        is_blank = self.is_final and not can_match and details.node_answered is not False
        return "nobody" if self.is_other_programs and is_blank else ""

    @property
    def spending(self) -> Spending | None:
        """What it took from the wallet, if that is known."""
        details = self.details
        chain = find_chain(str(details.chain_id))
        usdc = chain.usdc if chain else None
        recipient, amount = details.recipient, details.amount
        token = details.contract or details.listed_token
        if details.kind != CallOperation.kind:
            token = token or (usdc if details.symbol == USDC else None)
        elif details.value:
            recipient, token = details.target, NATIVE
            amount = from_units(details.value, NATIVE_DECIMALS)
        elif call := _token_call(details):
            recipient, token = call.recipient, call.token
            decimals = chain.usdc_decimals if chain and token == usdc else details.decimals
            amount = None if decimals is None else from_units(call.units, decimals)
        if not (recipient and token and amount):
            return None
        names = {usdc: USDC, NATIVE: (chain and chain.coin) or NATIVE}
        return Spending(recipient, token, names.get(token, token), amount)

    @property
    def budget_spending(self) -> Spending | None:
        """What budgets count. Where part of the spending is unknown, it is never understated."""
        details = self.details
        if spending := self.spending:
            return spending
        if (call := _token_call(details)) and call.units:
            return Spending(call.recipient, call.token, call.token, Decimal(call.units))
        if details.recipient and details.amount and details.symbol:
            # A token that is known only by its symbol may be that of any budget.
            return Spending(details.recipient, UNKNOWN_TOKEN, UNKNOWN_TOKEN, details.amount)
        return None


def token_without_decimals(details: RunDetails) -> str | None:
    """Return the token that a contract call spends, if only its decimals are still to be read."""
    call = _token_call(details)
    is_needed = call and call.units and not StoredRun(id="", details=details).spending
    return call.token if call and is_needed else None


@attrs.frozen
class _TokenCall:
    """A call of a function that spends a token."""

    token: str
    recipient: str
    units: int


def _token_call(details: RunDetails) -> _TokenCall | None:
    if details.kind != CallOperation.kind:
        return None
    return _traced_token_call(details) or _mined_token_call(details)


def _traced_token_call(details: RunDetails) -> _TokenCall | None:
    """The caller chose the arguments' names, and KeeperHub does not keep their order."""
    if not (details.contract and (function := token_function(details.function or ""))):
        return None
    arguments = details.arguments or {}
    numbers = {name: int(text) for name, text in arguments.items() if _UNITS.fullmatch(text)}
    addresses = [name for name, text in arguments.items() if _ADDRESS.fullmatch(text)]
    if not (numbers and addresses):
        return None
    recipient = min(addresses, key=lambda name: bool(_PAYERS_NAME.search(name)))
    amount = f"arg{function.position + 1}"  # This SDK names them by position.
    if amount not in numbers:
        amount = max(numbers, key=lambda name: (bool(_AMOUNTS_NAME.search(name)), numbers[name]))
    return _TokenCall(details.contract, arguments[recipient].lower(), numbers[amount])


def _mined_token_call(details: RunDetails) -> _TokenCall | None:
    calldata = details.input or ""
    for signature in ERC20_FUNCTIONS if calldata else ():
        selector = f"0x{keccak(signature)[:4].hex()}"
        end = len(selector) + _WORD * (signature.count(",") + 1)
        if details.target and calldata.startswith(selector) and len(calldata) >= end:
            recipient, units = calldata[end - _WORD - 40 : end - _WORD], calldata[end - _WORD : end]
            return _TokenCall(details.target, f"0x{recipient}", int(units, 16))
    return None


def runs_like(operation: Operation, any_since: float = math.inf) -> RunQuery:
    """Select the runs that may be this operation, and the unread ones since ``any_since``."""
    value = operation.value
    party = value.recipient if isinstance(value, Transfer) else value.contract
    return RunQuery(chain_id=value.chain.id, kind=operation.kind, party=party, any_since=any_since)
