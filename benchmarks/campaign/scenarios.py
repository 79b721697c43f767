"""The rows of the campaign. Faults end with the first call, unless a row says otherwise."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from keeperhub_async.testing import Fault

from .baselines import another_tool
from .job import REQUEST_TIMEOUT

_TEN_MINUTES = 610
_A_DAY = 86_410
_LOSSES = (
    Fault.REPLY_LOST,
    Fault.REPLY_CUT,
    Fault.HANG,
    Fault.DRIP,
    Fault.GATEWAY_TIMEOUT,
    Fault.HTML_PAGE,
)


class Scenario(NamedTuple):
    name: str
    title: str
    arrange: Callable = lambda sandbox, rng, job: None
    trials: int = 100
    first_call: Literal["heard", "unheard", "killed"] = "heard"
    """Whether the caller gets the first call's answer, loses it, or is killed during the call."""
    away: tuple[float, float] = (0, 0)
    """How far the service's clock moves before the second call, and before the third."""
    lasting: bool = False
    """The faults go on for the whole trial."""
    send_time: float = 0.02
    always_known: bool = False
    """The SDK must know the outcome of every trial."""


def _one_of(*faults, times=(1,)):
    return lambda sandbox, rng, job: sandbox.inject(rng.choice(faults), times=rng.choice(times))


def _lose_replies(sandbox, rng, job):
    for _ in range(rng.randint(1, 3)):
        sandbox.inject(rng.choice(_LOSSES))
    if rng.random() < 1 / 5:
        sandbox.inject(rng.choice(_LOSSES), times=None)
    if rng.random() < 1 / 3:
        sandbox.inject(rng.choice(_LOSSES), on="status")


def _refuse_the_resend(sandbox, rng, job):
    sandbox.inject(Fault.REPLY_LOST)
    sandbox.inject(rng.choice((Fault.UNAUTHORIZED, Fault.BLOCKED, Fault.PLAN_LIMIT)), times=None)


def _pay_by_another_tool(sandbox, rng, job):
    with another_tool(job) as pay:
        pay()


_outage = _one_of(*_LOSSES, times=(None,))
_LOST = Scenario("lost", "Replies lost", _lose_replies, trials=1000, always_known=True)
_LANDED = Scenario("landed", "Paid, but reported failed", _one_of(Fault.FAILED_BUT_LANDED))
_KILLED = Scenario("kill", "`kill -9`", first_call="killed", trials=300, send_time=0.15)

ON_MODEL = (
    Scenario("none", "No fault"),
    _LOST,
    Scenario("lost-10m", "Replies lost, back after 10 minutes", _outage, away=(_TEN_MINUTES, 0)),
    Scenario("lost-24h", "Replies lost, back after 24 hours", _outage, away=(_A_DAY, 0)),
    Scenario(
        "unseen",
        "Request lost, or a 500",
        _one_of(Fault.REQUEST_LOST, Fault.SERVER_ERROR, times=(1, 2, 3)),
    ),
    Scenario(
        "limited",
        "429 with `Retry-After`",
        _one_of(Fault.RATE_LIMITED, Fault.TOO_MANY_EXECUTIONS, times=(1, 2, 3)),
    ),
    Scenario("refused", "Reply lost, then resends refused", _refuse_the_resend, lasting=True),
    Scenario("slow", "Send outlasts the time-out", send_time=1.5 * REQUEST_TIMEOUT),
    Scenario("conflict", "Another tool paid it, same key", _pay_by_another_tool),
    Scenario(
        "reverted",
        "Always reverts, or is never broadcast",
        _one_of(Fault.REVERT, Fault.NOT_BROADCAST, times=(None,)),
        lasting=True,
    ),
    Scenario(
        "late",
        "Settles two minutes late",
        _one_of(Fault.UNCONFIRMED, Fault.UNKNOWN_STATUS),
        away=(125, 0),
    ),
    _LANDED,
    Scenario(
        "no-gas",
        "Out of gas, or a Safe's inner call fails",
        _one_of(Fault.GAS_SHORTFALL, Fault.SAFE_INNER_FAILURE, times=(None,)),
        lasting=True,
    ),
    Scenario(
        "no-gas-but-paid",
        "Reported in the same way, but paid",
        _one_of(Fault.FALLBACK_GAS_SHORTFALL, Fault.SAFE_INNER_FAILURE_BUT_PAID),
    ),
    Scenario("no-receipt", "Completed, with no receipt", _one_of(Fault.NO_RECEIPTS)),
    Scenario(
        "crash",
        "Handler crashes, back after 10 minutes",
        _one_of(
            Fault.CRASH_BEFORE_BROADCAST, Fault.CRASH_AFTER_BROADCAST, Fault.CRASH_BEFORE_KEY_STORED
        ),
        away=(0, _TEN_MINUTES),
    ),
    Scenario(
        "again-24h", "Paid, asked again after 24 hours", first_call="unheard", away=(_A_DAY, 0)
    ),
    _KILLED,
    _KILLED._replace(
        name="kill-10m",
        title="`kill -9`, back after 10 minutes",
        trials=100,
        away=(_TEN_MINUTES, 0),
    ),
    _KILLED._replace(
        name="kill-24h", title="`kill -9`, back after 24 hours", trials=100, away=(_A_DAY, 0)
    ),
)
# KeeperHub publishes no recipe for the key of a call, so another tool would not share it.
# Calls share the lifecycle of transfers, so they get a fifth of the trials.
ON_CALLS = tuple(
    scenario._replace(trials=scenario.trials // 5)
    for scenario in ON_MODEL
    if scenario.name != "conflict"
)
ON_CHAIN = (_LOST._replace(trials=100), _LANDED)
