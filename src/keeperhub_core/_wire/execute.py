"""Reading the replies of the execute routes, to dry runs and to sends."""

from collections.abc import Callable
from typing import Any

import attrs

from .._values.executions import ExecutionSnapshot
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
)
from .replies import NoReply, Reply
from .request_errors import RequestError, is_transfer_cap, read_request_error

TRANSFER_CAP_MESSAGE = "The amount is over KeeperHub's limit for one stablecoin transfer."

UNPARSABLE_AMOUNT = "none"
"""KeeperHub looks a key up before it parses an amount, so a request with this one cannot pay."""


def execute_path(kind: str) -> str:
    return f"/api/execute/{kind}"


def describe_undecoded_revert(data: str | None) -> str:
    if not data:
        return "It gave no reason. The contract may not have this function."
    return f"Custom error {data[:10]}. Give the contract's ABI to decode it."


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
    undecoded_revert_data: Any = None
    error: Any = None


@attrs.frozen
class DryRunPassed:
    wallet: str | None
    gas_estimate: int | None


@attrs.frozen
class SimulatorDown(RequestError):
    """The simulator is down. A chain that the server does not support gets the same reply."""


def read_dry_run(
    answer: Reply | NoReply, check_return_value: Callable[[object], Problem | None]
) -> DryRunPassed | ExecutionSnapshot | RequestError:
    """Read the reply to a dry run. A snapshot means that the server executed it as a real send."""
    if isinstance(answer, NoReply) or not (body := decode(answer, _DryRun)):
        return read_request_error(answer)
    if body.status != "simulated" and (execution_id := as_id(body.execution_id)):
        return ExecutionSnapshot(execution_id, as_word(body.status))
    detail = as_detail(body.revert_reason or body.error)
    if body.failure_kind == "revert" and (data := as_detail(body.undecoded_revert_data)):
        detail = describe_undecoded_revert(data)

    def refused(reason: Reason, message: str) -> RequestError:
        return RequestError(Problem(reason, message, detail, request_id(answer), "keeperhub"))

    if answer.status == 200 and body.status == "simulated":
        if body.success is True and body.would_revert is False:
            if objection := check_return_value(body.simulated_return_value):
                return refused(Reason(objection.reason), objection.message)
            return DryRunPassed(as_address(body.from_), as_count(body.gas_estimate))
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
    if body.failure_kind != "revert" and is_transfer_cap(detail):  # A contract can say the same.
        return refused(Reason.TRANSFER_CAP, TRANSFER_CAP_MESSAGE)
    if body.failure_kind == "validation" and not body.code:
        return refused(Reason.INVALID_INPUT, "KeeperHub's simulation found the input invalid.")
    if body.would_revert is True:
        return refused(Reason.WOULD_REVERT, "It would revert on the chain as it is now.")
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
    """The reply names an execution. A replay repeats an old status, so that proves nothing."""

    snapshot: ExecutionSnapshot
    is_replay: bool


@attrs.frozen
class KeyLocked(RequestError):
    """409 "in progress": another request with this idempotency key has not finished."""


@attrs.frozen
class KeyConflict(RequestError):
    """409 "conflict": the key was used with another body, and no execution is named."""


def read_send(answer: Reply | NoReply) -> Accepted | RequestError:
    if isinstance(answer, NoReply) or not (body := decode(answer, _Sent)):
        return read_request_error(answer)
    if execution_id := as_id(body.execution_id):
        snapshot = ExecutionSnapshot(
            execution_id,
            as_word(body.status),
            as_hash(body.transaction_hash),
            as_link(body.transaction_link),
        )
        return Accepted(snapshot, is_replay=body.idempotent_replay is True)
    error = read_request_error(answer)
    if body.execution_id is not None:  # An unreadable id still means that one was started.
        return attrs.evolve(error, unsent=False)
    if answer.status != 409:
        return error
    if body.code != "idempotency_conflict":
        problem = Problem(Reason.IN_PROGRESS, "KeeperHub is still working on an earlier request.")
        return KeyLocked(problem, retryable=True, retry_after=error.retry_after)
    if original := as_id(body.original_execution_id):
        return Accepted(ExecutionSnapshot(original, "replayed"), is_replay=True)
    message = "Another client sent this task under the same key, and KeeperHub does not name it."
    # The reply's own text advises a new key, which pays twice, so it is not passed on.
    return KeyConflict(Problem(Reason.KEY_CONFLICT, message, request_id=request_id(answer)))


def read_key_answer(answer: Reply | NoReply) -> ExecutionSnapshot | RequestError | None:
    """Read the reply to a question about a key. None means that it named no execution.

    That proves nothing. A 400 shows only that the key is free now, and a 409 without an id can come
    from a crashed handler's lock that is about to lapse, or from another such question.
    """
    body = decode(answer, _Sent) if isinstance(answer, Reply) else None
    if isinstance(answer, NoReply) or not body or answer.status not in (400, 409):
        return read_request_error(answer)
    is_conflict = answer.status == 409 and body.code == "idempotency_conflict"
    original = as_id(body.original_execution_id) if is_conflict else None
    return ExecutionSnapshot(original, "replayed") if original else None
