"""What a journal knows of a run that no task owned when KeeperHub listed it."""

import math
from decimal import Decimal

import attrs

from .._operations.base import Operation
from .._operations.call import CallOperation
from .._operations.run_details import RunDetails
from .._operations.transfer import TransferOperation
from .._values.amounts import from_units
from .._values.chains import find_chain
from .._values.contracts.call import NATIVE_DECIMALS, TOKEN_FUNCTIONS
from .._values.operations import Spending
from .._values.transfer import NATIVE, USDC, Transfer
from .storage import UNKNOWN_TOKEN, RunQuery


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
        usdc, decimals = (chain.usdc, chain.usdc_decimals) if chain else (None, 0)
        recipient, amount = details.recipient, details.amount
        token = details.contract or details.listed_token
        if details.kind != CallOperation.kind:
            token = token or (usdc if details.symbol == USDC else None)
        elif details.value:
            recipient, token = details.target, NATIVE
            amount = from_units(details.value, NATIVE_DECIMALS)
        elif token == usdc and details.function in TOKEN_FUNCTIONS:
            recipient, amount = _traced_spending(details, decimals)
        if not (recipient and token and amount):
            return None
        names = {usdc: USDC, NATIVE: (chain and chain.coin) or NATIVE}
        return Spending(recipient, token, names.get(token, token), amount)

    @property
    def budget_spending(self) -> Spending | None:
        """What budgets count. A token known only by its symbol may be that of any budget."""
        details = self.details
        if self.spending or not (details.recipient and details.amount and details.symbol):
            return self.spending
        return Spending(details.recipient, UNKNOWN_TOKEN, UNKNOWN_TOKEN, details.amount)


def _traced_spending(details: RunDetails, decimals: int) -> tuple[str | None, Decimal | None]:
    """Read the last two arguments of a token's function, if they are named as this SDK does."""
    arguments = details.arguments or {}
    last = len(arguments) - 1
    recipient, units = arguments.get(f"arg{last - 1}", ""), arguments.get(f"arg{last}", "")
    is_number = units.isascii() and units.isdecimal() and len(units) < 80
    return recipient.lower(), from_units(int(units), decimals) if is_number else None


def runs_like(operation: Operation, any_since: float = math.inf) -> RunQuery:
    """Select the runs that may be this operation, and the unread ones since ``any_since``."""
    value = operation.value
    party = value.recipient if isinstance(value, Transfer) else value.contract
    return RunQuery(chain_id=value.chain.id, kind=operation.kind, party=party, any_since=any_since)
