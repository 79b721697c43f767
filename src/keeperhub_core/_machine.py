"""The lifecycle as a machine that any driver can run."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from . import _lookups as lookups
from ._lifecycle import entry_points, resolve
from ._lifecycle.audit import audit
from ._lifecycle.declare_unpaid import declare_unpaid
from ._lifecycle.state import Mode
from ._limits.look_alikes import RowContext
from ._lookups import read_contract
from ._operations.base import Operation
from ._operations.call import CallOperation
from ._operations.transfer import TransferOperation
from ._runtime.batches import Breaker
from ._runtime.commands import Command, Event, Finish, Flow, Notify
from ._runtime.context import CallContext, ClientState
from ._task.decisions import Decider
from ._task.storage import UseJournal
from ._values.account import Account, Balance, DailyCap, SupportedToken
from ._values.approvals import ApprovalRequest
from ._values.audit import Audit
from ._values.chains import Chain, parse_chain
from ._values.contracts.abi import ContractFunction
from ._values.contracts.abi_sources import Abi
from ._values.contracts.call import Arguments, ContractCall, parse_read
from ._values.errors import ConfigurationError
from ._values.limits import Limits
from ._values.outcomes import Outcome, Simulation
from ._values.policy import Policy, Verification, check_note, check_seconds
from ._values.tasks import Task
from ._values.text import quote_value
from ._values.time import Instant
from ._values.transfer import Transfer, parse_task_id
from ._wire.decoding import as_hash, as_id
from ._worker import Worker

T = TypeVar("T")

_NEVER_MUTED = ("journal_failed", "approval_requested")


class Machine(Generic[T]):
    """One call to a client's method. Get it from a ``Core``, and always ``close`` it."""

    def __init__(
        self,
        make_context: Callable[["Machine[T]"], CallContext],
        run: Callable[[CallContext], Flow[T]],
        method: str = "",
    ):
        self.method = method
        """The name of the ``Core`` method that made this machine, for logs and traces."""
        self._context = make_context(self)
        self._flow = run(self._context)
        self._started = False
        self._stopping = False
        self._muted = False

    def advance(self, event: Event, now: Instant) -> Command | Finish[T]:
        """Take the answer to the last command (None at first), and give the next command.

        Raises a ``KeeperHubError`` where a client's method would.
        """
        if not self._started:
            self._started = True
            self._context.begin(now)
        self._context.now = now
        if self._stopping:
            self._context.expire()
        try:
            command = self._flow.send(event)
            while self._is_muted(command):
                command = next(self._flow)
        except StopIteration as end:
            return Finish(result=end.value)
        if not isinstance(command, (Notify, UseJournal)):
            self._context.io_count += 1
        return command

    def mute(self) -> None:
        """Give no more ``Notify``, except ``journal_failed`` and ``approval_requested``."""
        self._muted = True

    def _is_muted(self, command: Command) -> bool:
        return self._muted and isinstance(command, Notify) and command.step.kind not in _NEVER_MUTED

    def drain(self) -> None:
        """Let the call record the outcome of a send in flight, but not send or wait any more.

        This and ``stop`` only set a flag, so they need no lock. End the call's ``Wait`` too.
        """
        self._context.is_draining = True

    def stop(self) -> None:
        """Bring the deadline forward to now, so that the call ends and starts nothing more."""
        self._stopping = True

    def close(self) -> None:
        """Release this call's turns. Call it whether the call finished, raised or was cancelled."""
        self._flow.close()
        self._context.turns.leave_queues()


class Core:
    """What the calls of one client share: its policy, its limits and its pace.

    ``seed`` must be random and new for each ``Core``: it names sends and makes the jitter. Of
    ``api_key`` only a fingerprint is kept, and the prefix that KeeperHub lists it under. Neither a
    core nor its machines are thread-safe.

    ``hosted`` says that the server is KeeperHub's own. Any other must show that it is new enough.
    """

    def __init__(
        self,
        *,
        api_key: str,
        seed: str,
        policy: Policy | None = None,
        limits: Limits | None = None,
        verification: Verification | None = None,
        hosted: bool = False,
    ) -> None:
        policy = checked("policy", policy or Policy(), Policy)
        self._client = ClientState(
            policy,
            () if limits is None else (checked("limits", limits, Limits),),
            verification or Verification(),
            hashlib.sha256(f"keeperhub-sdk key {api_key}".encode()).hexdigest()[:16],
            seed,
            server_is_recent=hosted,
        )
        self._key_prefix = api_key[:8]
        self._calls = 0

    def transfer(
        self,
        transfer: Transfer,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        queued: bool = False,
        wait_for_approval: bool = False,
        allow_repeat: bool = False,
        row: RowContext | None = None,
        breaker: Breaker | None = None,
        asked_at: float = math.inf,
    ) -> Machine[Outcome]:
        """Start ``KeeperHub.transfer``. If ``queued``, waiting for a turn extends the deadline.

        Only the SDK's own payouts, batches and activities pass the last three arguments.
        """
        operation = TransferOperation(checked("transfer", transfer, Transfer))
        return self._pay(
            "transfer",
            operation,
            deadline=deadline,
            limits=limits,
            queued=queued,
            wait_for_approval=wait_for_approval,
            allow_repeat=allow_repeat,
            row=row,
            breaker=breaker,
            asked_at=asked_at,
        )

    def call(
        self,
        call: ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        queued: bool = False,
        wait_for_approval: bool = False,
        allow_repeat: bool = False,
        breaker: Breaker | None = None,
        asked_at: float = math.inf,
    ) -> Machine[Outcome]:
        """Start ``KeeperHub.call``. The other arguments are those of ``transfer``."""
        operation = CallOperation(checked("call", call, ContractCall))
        return self._pay(
            "call",
            operation,
            deadline=deadline,
            limits=limits,
            queued=queued,
            wait_for_approval=wait_for_approval,
            allow_repeat=allow_repeat,
            row=None,
            breaker=breaker,
            asked_at=asked_at,
        )

    def _pay(
        self,
        method: str,
        operation: Operation,
        *,
        deadline: float | None,
        limits: Limits | None,
        queued: bool,
        wait_for_approval: bool,
        allow_repeat: bool,
        row: RowContext | None,
        breaker: Breaker | None,
        asked_at: float,
    ) -> Machine[Outcome]:
        chain, settings = operation.value.chain, self._client.verification
        if settings.require_chain and chain.id not in settings.chain_ids:
            raise ConfigurationError(f"require_chain is set, but rpc_urls lacks {chain.name}")
        run = partial(
            entry_points.pay,
            operation=operation,
            limits=self._limits(limits),
            wait_for_approval=wait_for_approval,
            allow_repeat=checked("allow_repeat", allow_repeat, bool),
            row=row,
            breaker=breaker,
            asked_at=asked_at,
        )
        return self._machine(method, run, deadline, queued)

    def simulate(
        self,
        transfer: Transfer | ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        allow_repeat: bool = False,
        row: RowContext | None = None,
    ) -> Machine[Simulation]:
        """Start ``KeeperHub.simulate``."""
        operation = as_operation(transfer)
        run = partial(
            entry_points.preview,
            operation=operation,
            limits=self._limits(limits),
            allow_repeat=checked("allow_repeat", allow_repeat, bool),
            row=row,
        )
        return self._machine("simulate", run, deadline)

    def request_approval(
        self,
        operation: Transfer | ContractCall,
        *,
        deadline: float | None = None,
        limits: Limits | None = None,
        allow_repeat: bool = False,
    ) -> Machine[ApprovalRequest | None]:
        """Start ``KeeperHub.request_approval``."""
        held, all_limits = as_operation(operation), self._limits(limits)
        run = partial(
            entry_points.request_approval,
            operation=held,
            limits=all_limits,
            allow_repeat=checked("allow_repeat", allow_repeat, bool),
        )
        return self._machine("request_approval", run, deadline)

    def status(
        self,
        *,
        execution_id: str | None = None,
        task_id: str | None = None,
        wait: bool = False,
        deadline: float | None = None,
        queued: bool = False,
    ) -> Machine[Outcome]:
        """Start ``KeeperHub.status``. ``queued`` is as for ``transfer``."""
        if (execution_id is None) == (task_id is None):
            raise ConfigurationError("give either an execution id or a task id")
        mode = Mode.WAIT if wait else Mode.READ_ONCE
        if execution_id is None:
            run = partial(entry_points.follow_task, task_id=parse_task_id(task_id), mode=mode)
        else:
            execution_id = _execution_id(execution_id)
            run = partial(entry_points.follow_execution, execution_id=execution_id, mode=mode)
        return self._machine("status", run, deadline, queued)

    def resume(
        self, task_id: str, *, deadline: float | None = None, queued: bool = False
    ) -> Machine[Outcome]:
        """Recover a task's open work. It may repeat a send, but begins no new attempt."""
        run = partial(entry_points.follow_task, task_id=parse_task_id(task_id), mode=Mode.RESUME)
        return self._machine("resume", run, deadline, queued)

    def poll(self, worker: Worker) -> Machine[str | None]:
        """Find a task to pass to ``work_on``, or wait for up to a second and give None."""
        return self._machine("poll", worker.poll, None)

    def work_on(self, worker: Worker, task_id: str) -> Machine[Outcome]:
        """Recover or pay a task that ``poll`` gave. Run this beside the next ``poll``."""
        return self._machine("work", partial(worker.work_on, task_id=task_id), None, queued=True)

    def retire(self, worker: Worker) -> Machine[None]:
        """Record that a worker has stopped, so that another takes over at once."""
        return self._machine("retire", worker.retire, None)

    def resolve(
        self,
        task_id: str,
        *,
        note: str,
        execution_id: str | None = None,
        declare: Literal["paid", "unpaid"] | None = None,
        deadline: float | None = None,
        ruled_out: Iterable[str] = (),
        skip_wait: bool = False,
        transaction_hash: str | None = None,
        by: str | None = None,
    ) -> Machine[Outcome]:
        """Start ``KeeperHub.resolve``."""
        decider = Decider(check_note("note", note), None if by is None else check_note("by", by))
        if isinstance(ruled_out, str) or not isinstance(ruled_out, Iterable):
            raise ConfigurationError("ruled_out must be a list of execution ids")
        named = frozenset(map(_execution_id, ruled_out))
        if (checked("skip_wait", skip_wait, bool) or named) and declare != "unpaid":
            raise ConfigurationError("ruled_out and skip_wait apply only to declaring 'unpaid'")
        hash = as_hash(transaction_hash.strip()) if isinstance(transaction_hash, str) else None
        if transaction_hash is not None and not (hash and declare == "paid"):
            raise ConfigurationError(
                "transaction_hash is 0x and 64 hex digits, and applies only to declaring 'paid'"
            )
        if execution_id is not None and declare is None:
            attached = _execution_id(execution_id)
            decide = partial(resolve.attach, execution_id=attached, decider=decider)
        elif execution_id is None and declare == "paid":
            decide = partial(resolve.declare_paid, decider=decider, hash=hash)
        elif execution_id is None and declare == "unpaid":
            decide = partial(declare_unpaid, decider=decider, ruled_out=named, skip_wait=skip_wait)
        else:
            raise ConfigurationError("give an execution id, or declare it 'paid' or 'unpaid'")
        run = partial(entry_points.resolve, task_id=parse_task_id(task_id), decide=decide)
        return self._machine("resolve", run, deadline)

    def audit(
        self,
        unresolved: Sequence[Task] = (),
        paid_ids: Sequence[str] = (),
        *,
        since: float | None = None,
        until: float = math.inf,
        deadline: float | None = None,
    ) -> Machine[Audit]:
        """Start ``KeeperHub.audit``, given the journal's tasks. Times are in epoch seconds.

        ``paid_ids`` are the tasks to look for on the chain. Each must have a hash and a node.
        """
        run = partial(audit, unresolved=unresolved, paid_ids=paid_ids, since=since, until=until)
        return self._machine("audit", run, deadline, queued=True)

    def read(
        self,
        *,
        chain: Chain | str | int,
        contract: str,
        function: str | ContractFunction,
        args: Arguments = (),
        abi: Abi | None = None,
        deadline: float | None = None,
    ) -> Machine[Any]:
        """Start ``KeeperHub.read``."""
        read = parse_read(chain, contract, function, args, abi)
        return self._machine("read", partial(read_contract, read=read), deadline)

    def account(self, *, deadline: float | None = None) -> Machine[Account]:
        """Start ``KeeperHub.account``."""
        return self._machine(
            "account", partial(lookups.account, key_prefix=self._key_prefix), deadline
        )

    def balances(
        self, chain: Chain | str | int | None = None, *, deadline: float | None = None
    ) -> Machine[tuple[Balance, ...]]:
        """Start ``KeeperHub.balances``."""
        only = None if chain is None else parse_chain(chain)
        return self._machine("balances", partial(lookups.balances, only=only), deadline)

    def daily_cap(self, *, deadline: float | None = None) -> Machine[DailyCap]:
        """Start ``KeeperHub.daily_cap``."""
        return self._machine("daily_cap", lookups.daily_cap, deadline)

    def supported_tokens(
        self, chain: Chain | str | int, *, deadline: float | None = None
    ) -> Machine[tuple[SupportedToken, ...]]:
        """Start ``KeeperHub.supported_tokens``."""
        return self._machine(
            "supported_tokens",
            partial(lookups.supported_tokens, chain=parse_chain(chain)),
            deadline,
        )

    def has_direct_runs(self, *, deadline: float | None = None) -> Machine[bool]:
        """Start ``KeeperHub.has_direct_runs``."""
        return self._machine("has_direct_runs", lookups.has_direct_runs, deadline)

    def node_chain_id(
        self, chain: Chain | str | int, *, deadline: float | None = None
    ) -> Machine[int]:
        """Start ``KeeperHub.node_chain_id``."""
        chain = parse_chain(chain)
        if chain.id not in self._client.verification.chain_ids:
            raise ConfigurationError(f"rpc_urls lacks {chain.name}")
        return self._machine("node_chain_id", partial(lookups.node_chain_id, chain=chain), deadline)

    def take_woken(self) -> list[Machine[Any]]:
        """Return the machines whose turn may have come. End their ``Wait`` early."""
        woken = self._client.queues.woken
        machines = [machine for machine in woken if isinstance(machine, Machine)]
        woken.clear()
        return machines

    def _limits(self, more: Limits | tuple[Limits, ...] | None) -> tuple[Limits, ...]:
        # The agent tools pass a tuple, of their own limits and the stored ones that they rely on.
        given = more if isinstance(more, tuple) else () if more is None else (more,)
        return self._client.limits + tuple(checked("limits", each, Limits) for each in given)

    def _machine(
        self,
        method: str,
        run: Callable[[CallContext], Flow[T]],
        deadline: float | None,
        queued: bool = False,
    ) -> Machine[T]:
        client = self._client
        seconds = client.policy.deadline if deadline is None else deadline
        check_seconds("deadline", seconds)
        self._calls += 1
        name = f"{client.seed}.{self._calls}"
        return Machine(
            lambda machine: CallContext(client, machine, name, seconds, queued), run, method
        )


def as_operation(value: Transfer | ContractCall) -> Operation:
    if isinstance(value, ContractCall):
        return CallOperation(value)
    return TransferOperation(checked("transfer", value, Transfer))


def checked(name: str, value: T, kind: type) -> T:
    if not isinstance(value, kind):
        raise ConfigurationError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def _execution_id(value: object) -> str:
    execution_id = as_id(value.strip() if isinstance(value, str) else value)
    if not execution_id:
        raise ConfigurationError(f"{quote_value(value)} is not an execution id")
    return execution_id
