"""The list of checks, with what a failure of each one means for the user."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import attrs

from . import _chain, _executions, _replies
from ._probe import CheckFailed, CouldNotRun, Probe

NOT_CHECKED = (
    "An idempotency key is kept for 24 hours.",
    "After a server crash, the key stays locked for 10 minutes and the run stays in the list.",
    "A key is released early only when nothing was paid.",
    "A send never pays twice by falling back from a gas sponsor to the wallet's own gas.",
    "No request reaches the server more than 10 minutes late.",
    "A reverted transaction is not reorganised into a success.",
    "The server behaves in the same way under load, on other chains and after its next update.",
)
"""The assumptions that no test of a few minutes can check."""

_PAID_ONCE = "One task is never paid twice."
_RIGHT_VERDICT = "No verdict is wrong."
_FOUND_OUT = "The outcome is found whenever it can be known."
_STOP = "Do not pay through this server until it is fixed."


@attrs.frozen(kw_only=True)
class CheckResult:
    """The result of one check."""

    name: str
    assumption: str
    protects_money: bool
    """Whether the self-test as a whole passes only if this check does."""
    status: Literal["passed", "failed", "could_not_run"]
    message: str
    """What was seen. It can quote the server, so treat it as untrusted text."""
    guarantee: str | None = None
    """For a failure, the guarantee that it weakens."""
    advice: str | None = None
    """For a failure, what to do."""


class _Check(NamedTuple):
    name: str
    run: Callable[[Probe], str]
    assumption: str
    guarantee: str
    advice: str
    protects_money: bool = False


_CHECKS = (
    _Check(
        "dry_run",
        _executions.check_dry_run,
        "A dry run creates no execution and moves nothing.",
        _PAID_ONCE,
        f"{_STOP} The SDK simulates every payment, so a dry run that pays is an extra payment.",
        protects_money=True,
    ),
    _Check(
        "replay",
        _executions.check_replay,
        "The same key and body replay one execution, even when sent twice at once.",
        _PAID_ONCE,
        f"{_STOP} The SDK recovers a lost reply by repeating the send under its key.",
        protects_money=True,
    ),
    _Check(
        "conflict",
        _executions.check_conflict,
        "The same key with another body is a conflict.",
        _PAID_ONCE,
        f"{_STOP} Two clients that spell one task differently could both pay it.",
        protects_money=True,
    ),
    _Check(
        "cut_connection",
        _executions.check_cut_connection,
        "A send whose connection is cut can be recovered, with exactly one execution.",
        _PAID_ONCE,
        f"{_STOP} Any time-out could lead to a second payment.",
        protects_money=True,
    ),
    _Check(
        "records",
        _executions.check_records,
        "The status has a verified receipt, and the run is listed at the time of the Date header.",
        f"{_PAID_ONCE} {_FOUND_OUT}",
        f"{_STOP} The SDK relies on these records to prove a payment and to notice a crash. If "
        "you host KeeperHub, check the clocks of its server, database and proxy.",
        protects_money=True,
    ),
    _Check(
        "overdraft",
        _replies.check_overdraft,
        "An overdraft is refused in the shape that the SDK parses.",
        _FOUND_OUT,
        'A shortfall may be reported under another reason. Check funds with "keeperhub balances".',
    ),
    _Check(
        "rate_limit",
        _replies.check_rate_headers,
        "Replies carry the rate-limit headers.",
        _FOUND_OUT,
        "The SDK cannot pace itself by the server's count, so give batches a longer deadline. If "
        "a proxy is in the way, let it pass the X-RateLimit headers.",
    ),
    _Check(
        "read",
        _replies.check_read,
        "A contract can be read.",
        _FOUND_OUT,
        "Read contracts through an RPC node of your own until the server is updated.",
    ),
    _Check(
        "contract_call",
        _replies.check_call,
        "A contract call can be simulated, sent and replayed.",
        f"{_PAID_ONCE} {_FOUND_OUT}",
        "Make no contract calls through this server until it is fixed.",
    ),
    _Check(
        "key_question",
        _executions.check_key_question,
        "A request that cannot pay tells which execution completed under a key.",
        _FOUND_OUT,
        "A reply that is lost for over nine minutes may need a person to settle it. Update the "
        "server.",
    ),
    _Check(
        "lookups",
        _replies.check_lookups,
        "Each look-up has the fields that the SDK reads.",
        _FOUND_OUT,
        'Expect gaps in "keeperhub doctor" and the balances, and more tasks that a person must '
        "resolve. Update the server or the SDK.",
    ),
    _Check(
        "chain",
        _chain.check_chain,
        "The chain agrees on the number of payments.",
        f"{_PAID_ONCE} {_RIGHT_VERDICT}",
        f"{_STOP} First compare the wallet's history in a block explorer, in case the node is "
        "wrong.",
        protects_money=True,
    ),
)


def run_checks(probe: Probe) -> Iterator[CheckResult]:
    if probe.plan.has_node:
        probe.check = "chain"
        _chain.note_first_block(probe)
    for check in _CHECKS:
        probe.check = check.name
        yield _run(check, probe)


def _run(check: _Check, probe: Probe) -> CheckResult:
    result = CheckResult(
        name=check.name,
        assumption=check.assumption,
        protects_money=check.protects_money,
        status="could_not_run",
        message="No RPC node was given for this chain.",
    )
    if check.name == "chain" and not probe.plan.has_node:
        return attrs.evolve(result, protects_money=False)
    try:
        return attrs.evolve(result, status="passed", message=check.run(probe))
    except CouldNotRun as error:
        return attrs.evolve(result, message=str(error))
    except CheckFailed as error:
        failed = attrs.evolve(result, status="failed", message=str(error))
        return attrs.evolve(failed, guarantee=check.guarantee, advice=check.advice)
