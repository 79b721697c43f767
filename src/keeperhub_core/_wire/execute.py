"""The execute route: dry runs and sends."""

from typing import Any

import attrs

from .._runtime.replies import NoReply, Reply
from .._task.record import ExecutionSnapshot
from .._values.reasons import Problem, Reason
from .decoding import (
    as_address,
    as_count,
    as_detail,
    as_hash,
    as_id,
    as_link,
    as_word,
    decode,
    request_id,
    server_time,
)
from .request_errors import RequestError, is_transfer_cap, read_request_error

TRANSFER_CAP_MESSAGE = "The amount is over KeeperHub's limit for one stablecoin transfer."


def execute_path(kind: str) -> str:
    return f"/api/execute/{kind}"


@attrs.frozen
class _DryRun:
    execution_id: Any = None
    status: Any = None
    success: Any = None
    would_revert: Any = None
    from_: Any = None
    gas_estimate: Any = None
    simulated_return_value: Any = None
    code: Any = None
    failure_kind: Any = None
    revert_reason: Any = None
    error: Any = None


@attrs.frozen
class Passed:
    wallet: str | None
    gas_estimate: int | None


@attrs.frozen
class SimulatorDown(RequestError):
    """Also what a chain that the service lacks looks like, for ever."""


def read_dry_run(answer: Reply | NoReply) -> Passed | ExecutionSnapshot | RequestError:
    """A ``ExecutionSnapshot`` is of the execution that the service made of it."""
    if isinstance(answer, NoReply) or not (body := decode(answer, _DryRun)):
        return read_request_error(answer)
    if body.status != "simulated" and (execution_id := as_id(body.execution_id)):
        return ExecutionSnapshot(execution_id, as_word(body.status))
    detail = as_detail(body.revert_reason or body.error)

    def refused(reason: Reason, message: str) -> RequestError:
        return RequestError(Problem(reason, message, detail, request_id(answer), "keeperhub"))

    if answer.status == 200 and body.status == "simulated":
        if body.success is True and body.would_revert is False:
            if body.simulated_return_value in (False, "false", "0", "0x" + "0" * 64):
                return refused(Reason.WOULD_REVERT, "The token would refuse it: it returns false.")
            return Passed(as_address(body.from_), as_count(body.gas_estimate))
    elif answer.status == 503 and body.failure_kind == "unavailable":
        problem = Problem(Reason.UNAVAILABLE, "KeeperHub's simulator is unavailable.", detail)
        return SimulatorDown(
            problem, retryable=True, retry_after=read_request_error(answer).retry_after
        )
    if answer.status not in (200, 400):
        return read_request_error(answer)
    if body.code in ("insufficient_balance", "insufficient_token_balance"):
        wallet = as_address(body.from_)
        return refused(
            Reason.INSUFFICIENT_BALANCE,
            f"The KeeperHub wallet holds too little; fund {wallet or 'it'}.",
        )
    if is_transfer_cap(detail):
        return refused(Reason.TRANSFER_CAP, TRANSFER_CAP_MESSAGE)
    if body.failure_kind == "validation" and not body.code:
        return refused(Reason.INVALID_INPUT, "KeeperHub's simulation found the input invalid.")
    if body.would_revert is True:
        return refused(Reason.WOULD_REVERT, "The transfer would revert on the chain as it is now.")
    return read_request_error(answer)


@attrs.frozen
class _Sent:
    execution_id: Any = None
    original_execution_id: Any = None
    status: Any = None
    code: Any = None
    transaction_hash: Any = None
    transaction_link: Any = None
    idempotent_replay: Any = None


@attrs.frozen
class Accepted:
    """The send has an execution. Its status word is frozen and proves nothing."""

    seen: ExecutionSnapshot
    replay: bool


@attrs.frozen
class Busy(RequestError):
    """Another request holds the key."""

    server_time: float | None = None


@attrs.frozen
class Bound(RequestError):
    """The key is bound to another spelling of this work, whose fate is not told."""


def read_send(answer: Reply | NoReply) -> Accepted | RequestError:
    if isinstance(answer, NoReply) or not (body := decode(answer, _Sent)):
        return read_request_error(answer)
    if execution_id := as_id(body.execution_id):
        seen = ExecutionSnapshot(
            execution_id,
            as_word(body.status),
            as_hash(body.transaction_hash),
            as_link(body.transaction_link),
        )
        return Accepted(seen, replay=body.idempotent_replay is True)
    setback = read_request_error(answer)
    if body.execution_id is not None:  # It names an execution, though none that can be read.
        return attrs.evolve(setback, unsent=False)
    if answer.status != 409:
        return setback
    if body.code != "idempotency_conflict":
        problem = Problem(Reason.IN_PROGRESS, "KeeperHub is still working on an earlier request.")
        wait = setback.retry_after
        return Busy(problem, retryable=True, retry_after=wait, server_time=server_time(answer))
    if original := as_id(body.original_execution_id):
        return Accepted(ExecutionSnapshot(original, "replayed"), replay=True)
    message = "Another client sent this task under the same key, and KeeperHub does not name it."
    # The reply's own text advises a new key, which pays twice, so it is not passed on.
    return Bound(Problem(Reason.KEY_CONFLICT, message, request_id=request_id(answer)))
