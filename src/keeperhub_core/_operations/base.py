"""The protocol through which the lifecycle runs an operation, and the steps that all share."""

import enum
from collections.abc import Generator, Sequence
from decimal import Decimal
from typing import Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

import attrs

from .._values.contracts.call import ContractRead
from .._values.contracts.events import ContractEvent
from .._values.executions import ExecutionSnapshot, Log, Payment, Receipt
from .._values.limits import Limits
from .._values.operations import AnyOperation, Spending
from .._values.reasons import Problem, Reason
from .._values.recipients import recipient_problem, token_contract_problem
from .._wire import error_texts
from .._wire.node import MinedTransaction
from .._wire.replies import NoReply, Reply
from .run_details import Comparison, RunDetails, different

T = TypeVar("T")

Lookup: TypeAlias = Generator[Any, Any, T]
"""A step that asks the ``Service`` or the ``Node``. It passes their commands on without looking."""


class NodeResult(enum.IntEnum):
    """What the user's node shows of one transaction.

    If an execution has several transactions, the result that comes first here decides it.
    """

    PAID = enum.auto()
    NO_ANSWER = enum.auto()
    """The node is down, unreadable or on another chain."""
    MISSING = enum.auto()
    """There is no receipt, although the node has reached the block that KeeperHub named."""
    NOT_MINED = enum.auto()
    TOO_FEW_CONFIRMATIONS = enum.auto()
    CANNOT_TELL = enum.auto()
    """It succeeded, but the operation would be an inner call, which a receipt does not show."""
    NO_PAYMENT = enum.auto()
    """It succeeded, but it did not carry out the operation."""
    REVERTED = enum.auto()


@attrs.frozen
class Finding:
    """A ``NodeResult`` with its details."""

    result: NodeResult
    message: str
    receipt: Receipt | None = None
    received: Decimal | None = None
    payer: str | None = None
    paid_by_other_account: bool = False
    """The recipient was paid from an unlisted account, which may be the organisation's Safe."""
    logs: tuple[Log, ...] = ()

    def payment(self, snapshot: ExecutionSnapshot) -> Payment:
        """Return the payment that a ``PAID`` finding proves."""
        assert self.receipt
        snapshot = attrs.evolve(snapshot, hash=self.receipt.hash)
        return Payment(
            "chain", snapshot, self.received, self.message, payer=self.payer, logs=self.logs
        )


class Service(Protocol):
    """KeeperHub, for the questions that come before a dry run."""

    def read(self, read: ContractRead) -> Lookup[Any]:
        """Return what the contract's function returns, or raise ``ReadFailed``."""

    def listed_tokens(self) -> Lookup[frozenset[str] | Problem]:
        """Return the addresses of KeeperHub's supported tokens, on every chain."""


class Node(Protocol):
    """The user's RPC node. The ``node.read_*`` functions raise ``Unreadable`` on a bad answer."""

    paying_accounts: tuple[str, ...]

    def list_safes(self) -> Lookup[set[str] | None]:
        """Return the Safes that KeeperHub lists on this chain, or None if it cannot be read."""

    def request(self, method: str, *params: object) -> Lookup[Reply | NoReply]: ...


class Operation(Protocol):
    """What the lifecycle needs to know about a transfer or a contract call."""

    kind: ClassVar[str]
    """KeeperHub's name for this kind. It is the last part of the route, and a run's type."""
    verb: ClassVar[str]
    past_tense: ClassVar[str]
    """These two are for messages, as in "Asked to pay ..." and "Paid ..."."""

    @property
    def value(self) -> AnyOperation:
        """The object that the user passed."""

    @property
    def idempotency_key(self) -> str: ...

    @property
    def spending(self) -> Spending:
        """What the operation spends, for the limits."""

    def prepare(
        self, service: Service, node: Node | None, limits: Sequence[Limits]
    ) -> Lookup[Self | Problem]:
        """Make any look-ups that must come before a dry run. Return the operation, or a refusal.

        If a look-up changes ``spending``, this returns a new operation, and the limits run again.
        """

    def request_body(self, *, simulate: bool) -> str: ...

    def key_question_body(self) -> str:
        """Return a body that passes the route's schema and reaches its key, but cannot pay."""

    def check_return_value(self, returned: object) -> Problem | None:
        """Return why a dry run that did not revert must not be followed by a send, if so."""

    def compare(self, run: RunDetails) -> Comparison:
        """Compare the details of a run of this kind and chain. Use the function ``compare``."""

    def check_receipt(
        self, node: Node, mined: MinedTransaction, wallet: str | None, sponsored: bool
    ) -> Lookup[Finding]:
        """Return whether a transaction that succeeded on the chain carried out this operation."""

    def events(self, payment: Payment) -> tuple[ContractEvent, ...]:
        """Return the events to report in the outcome."""


def compare(operation: Operation, run: RunDetails) -> Comparison:
    """Return whether a run or a transaction asked for the same thing as the operation.

    Two tasks can ask for the same thing, so even ``SAME`` does not say whose run it is.
    """
    chain_id = operation.value.chain.id
    if run.kind not in (None, operation.kind):
        return different(f"is not a {operation.kind}")
    if run.chain_id not in (None, chain_id):
        return different(f"ran on chain {run.chain_id}, not {chain_id}")
    return operation.compare(run)


def funding_advice(error: str | None, operation: Operation) -> str | None:
    """Return the likely cause of KeeperHub's error and its cure, if it reports a shortfall."""
    chain = operation.value.chain
    if error_texts.is_gas_shortfall(error):
        coin = chain.coin or "its fee token"
        return f"Most likely it is out of gas: fund the signing wallet with {coin} on {chain.name}."
    if error_texts.is_token_shortfall(error):
        spending = operation.spending
        asset = spending.asset if spending.recipient else "what the call spends"
        return (
            f"Most likely the balance is too low: fund the wallet, or its Safe if one pays, with "
            f"{asset} on {chain.name}."
        )
    return None


def check_recipient(
    service: Service, operation: AnyOperation, recipient: str, token: str
) -> Lookup[Problem | None]:
    """Refuse a burn address, and the contract of any token that we or KeeperHub know.

    A dry run would not do so, because it passes for any address.
    """
    # An operation that comes from the journal has not been through its constructor's check.
    problem = recipient_problem(recipient, token, operation.chain, operation.allow_burn)
    if not problem:
        listed = yield from service.listed_tokens()
        if isinstance(listed, Problem):
            return listed
        if recipient not in listed:
            return None
        problem = token_contract_problem(recipient, "the contract of a token that KeeperHub lists")
    return Problem(Reason.INVALID_INPUT, f"The recipient {problem}.")
