"""Which faults the search tries at which steps."""

from keeperhub_core import Limits
from keeperhub_core.testing import Fault
from tests.evidence.schedules import (
    PAST_THE_WAIT,
    Cancel,
    Close,
    Crash,
    Decide,
    Jump,
    NodeLag,
    OtherProgram,
    ReplaceJournal,
    Resolve,
    SetPaused,
    ShiftClock,
    Sleep,
    StoreLimits,
)
from tests.harness.faults import (
    EXECUTION_FAULTS,
    REQUEST_FAULTS,
    ApproverFault,
    ConnectFault,
    JournalFault,
    LateRequest,
    Outage,
    SlowReply,
)
from tests.harness.judge import DAY, HOUR, MINUTE
from tests.harness.network import REQUEST_KINDS
from tests.harness.operations import OTHER_TASK, TASK

PAST_THE_LOCK, PAST_THE_KEY = Jump(11 * MINUTE), Jump(DAY + 11 * MINUTE)
RESOLVE_NEXT_DAY = Resolve(DAY + 11 * MINUTE)

_CLOCK_FAULTS = [Sleep(4), Jump(530), PAST_THE_LOCK, PAST_THE_KEY, ShiftClock(-11 * MINUTE)]
_AT_ANY_STEP = [Crash(), Close(), *_CLOCK_FAULTS]
_LATE_REQUESTS = [LateRequest(3, cut=True), LateRequest(59), LateRequest(599)]
_ON_THE_WIRE = [*REQUEST_FAULTS, *ConnectFault, *_LATE_REQUESTS, SlowReply(3)]
_DECISIONS = [Resolve(0, skip_wait=True), Resolve(2 * HOUR + MINUTE), RESOLVE_NEXT_DAY]

WIDE = {
    **{kind: [*_ON_THE_WIRE, *_AT_ANY_STEP] for kind in REQUEST_KINDS},
    "read": [JournalFault.REFUSED, JournalFault.TIMED_OUT, JournalFault.SLOW, *_AT_ANY_STEP],
    "write": [*JournalFault, *_AT_ANY_STEP],
    "reply": _AT_ANY_STEP,
    "again": _CLOCK_FAULTS,
    "execution": EXECUTION_FAULTS,
}

WIDE_WITH_PEOPLE = WIDE | {"again": [*_CLOCK_FAULTS, *_DECISIONS]}

NARROW = {
    "send": [
        Fault.REPLY_LOST,
        Fault.REQUEST_LOST,
        Fault.UNAUTHORIZED,
        LateRequest(3, cut=True),
        Crash(),
        PAST_THE_LOCK,
    ],
    "write": [Crash(), JournalFault.REFUSED],
    "again": [PAST_THE_LOCK, PAST_THE_KEY],
    "execution": [Fault.REVERT, Fault.CRASH_AFTER_BROADCAST, Fault.CRASH_BEFORE_KEY_STORED],
}

MINIMAL = {
    "send": [Fault.REPLY_LOST, LateRequest(3, cut=True), Crash()],
    "again": [PAST_THE_LOCK],
    "execution": [Fault.REVERT, Fault.CRASH_AFTER_BROADCAST],
}

# A read can fail once, or for the rest of the call with an error that invites a retry or not.
_FAILED_READS = [
    Fault.SERVER_ERROR,
    *map(Outage, (Fault.SERVER_ERROR, Fault.UNAUTHORIZED, Fault.NOT_FOUND)),
]
PEOPLE = {
    "send": [Outage(Fault.REPLY_LOST)],
    "execution": [
        Fault.LANDS_AFTER_A_DAY,
        Fault.UNCONFIRMED_NO_ECHO,
        Fault.FALLBACK_LANDS_LATE,
        Fault.GAS_SHORTFALL,
        Fault.DROPPED,
        Fault.CRASH_AFTER_BROADCAST,
    ],
    "again": _DECISIONS,
    **dict.fromkeys(("status", "runs", "user"), _FAILED_READS),
    "node": [Outage(ConnectFault.CONNECT_REFUSED)],
    "read": [JournalFault.REFUSED],
}

# Only the runs and the chain can settle these executions. Other programs pay before and after the
# send, with and without a hash to show for it.
_HIDDEN = [Fault.FALLBACK_LANDS_LATE, Fault.CRASH_AFTER_BROADCAST]
_UNPROVEN = [*_HIDDEN, Fault.GAS_SHORTFALL, Fault.CRASH_BEFORE_BROADCAST]
_OTHER_PROGRAMS = [
    OtherProgram(TASK),
    OtherProgram(TASK, Fault.FALLBACK_GAS_SHORTFALL),
    OtherProgram(OTHER_TASK, Fault.CRASH_AFTER_BROADCAST),
]
EVIDENCE = {
    "simulate": [OtherProgram(TASK, ago=30), OtherProgram(TASK, Fault.FALLBACK_GAS_SHORTFALL, 30)],
    "send": [Outage(Fault.REPLY_LOST), Outage(Fault.REQUEST_LOST)],
    "execution": [*_UNPROVEN, Fault.CRASH_BEFORE_KEY_STORED],
    "again": [*_OTHER_PROGRAMS, PAST_THE_WAIT, PAST_THE_KEY, NodeLag(4 * MINUTE), NodeLag(DAY)],
}
FAILING_NODE = {
    "execution": _UNPROVEN,
    "again": [PAST_THE_WAIT, Resolve(0, skip_wait=True)],
    "node": [ConnectFault.CONNECT_REFUSED, Outage(ConnectFault.CONNECT_REFUSED), NodeLag(DAY)],
    **dict.fromkeys(("runs", "other"), (Outage(Fault.SERVER_ERROR),)),
}
EQUAL_TASKS = {
    "send": [Outage(Fault.REPLY_LOST), Outage(Fault.REQUEST_LOST)],
    "execution": _UNPROVEN,
    "again": [PAST_THE_WAIT, PAST_THE_KEY],
}

# The journal is lost, restored from after each change, or exchanged for another program's.
_REPLACEMENTS = [
    *(ReplaceJournal(changes, later) for changes in (0, 1, 2) for later in (HOUR, 2 * DAY)),
    ReplaceJournal(later=0),
    ReplaceJournal(later=2 * DAY, used_for=OTHER_TASK),
]
LOST_JOURNALS = {
    "send": [Outage(Fault.REPLY_LOST), Outage(Fault.REQUEST_LOST)],
    "execution": [Fault.REVERT, Fault.CRASH_AFTER_BROADCAST, Fault.FALLBACK_LANDS_LATE],
    "again": [*_REPLACEMENTS, Jump(HOUR)],
    "paid": _REPLACEMENTS,
}
# A backup holds one task's lost send, and lacks the other task, whose run shows no details.
TWO_RESTORED = {
    "send": [Outage(Fault.REPLY_LOST), Outage(Fault.REQUEST_LOST)],
    "execution": [Fault.REVERT, Fault.CRASH_AFTER_BROADCAST],
    "again": [ReplaceJournal(changes, 2 * DAY) for changes in (1, 2, 3)],
}
# Where other programs use the wallet, only the node can show that a failed run paid the task.
_LOSSES = [ReplaceJournal(later=HOUR), ReplaceJournal(later=2 * DAY)]
SHARED_WALLET = {
    "execution": [Fault.FAILED_BUT_LANDED, Fault.REVERT],
    **dict.fromkeys(("again", "paid"), _LOSSES),
    "node": [ConnectFault.CONNECT_REFUSED, Outage(ConnectFault.CONNECT_REFUSED)],
}
# The check itself meets faults, and other programs make other payments and equal ones.
WALLET_CHECKS = {
    "paid": _LOSSES,
    "start": [OtherProgram(TASK, ago=30), *_OTHER_PROGRAMS, OtherProgram(OTHER_TASK)],
    **dict.fromkeys(("runs", "status", "key"), (*_FAILED_READS, Crash())),
    "read": [JournalFault.REFUSED, Crash()],
    "again": [Resolve(0)],
}

_WRONG_DAY = [ShiftClock(2 * DAY), ShiftClock(-2 * DAY)]
LIMITS = {
    "approve": [*ApproverFault, Crash(), PAST_THE_LOCK],
    "send": [Fault.REPLY_LOST, Fault.UNAUTHORIZED, Crash(), PAST_THE_KEY],
    "write": [JournalFault.REFUSED, JournalFault.COMMITTED_BUT_TIMED_OUT],
    "read": [JournalFault.REFUSED, *_WRONG_DAY],
    "status": _WRONG_DAY,
    "again": [PAST_THE_KEY],
    "execution": [Fault.REVERT, Fault.LANDS_AFTER_A_DAY],
}

# A process that holds the turn to send can die, sleep past its lease, or be closed.
_LOSES_ITS_TURN = [Crash(returns=False), Sleep(4), Close()]
TURNS = {
    "send": [Fault.REPLY_LOST, *_LOSES_ITS_TURN],
    "reply": _LOSES_ITS_TURN,
    "write": [JournalFault.COMMITTED_BUT_REFUSED, *_LOSES_ITS_TURN],
    "execution": [Fault.SLOW],
}

APPROVE, REJECT, WITHDRAW = Decide("approve"), Decide("reject"), Decide("withdraw")
OVERRULE, SECOND_APPROVES = Decide("overrule"), Decide("approve", by="ops")
PAUSE, UNPAUSE = SetPaused(True), SetPaused(False)
APPROVAL_LIFETIME = 72 * HOUR
PAST_THE_APPROVAL = Jump(APPROVAL_LIFETIME + 11 * MINUTE)
_CONTROLS = [APPROVE, REJECT, WITHDRAW, PAUSE, UNPAUSE, PAST_THE_APPROVAL]

APPROVALS = {
    **dict.fromkeys(("read", "simulate", "reply", "status"), _CONTROLS),
    "write": [*_CONTROLS, Crash(), JournalFault.REFUSED, JournalFault.COMMITTED_BUT_TIMED_OUT],
    "send": [*_CONTROLS, Crash(), Fault.REPLY_LOST, Fault.REQUEST_LOST, Fault.UNAUTHORIZED],
    "again": [*_CONTROLS, ShiftClock(-2 * DAY)],
    "execution": [Fault.REVERT],
}

OVERTAKEN = Sleep(2)
"""This is long enough for the other caller to simulate and to record a send."""

# A caller learns of a decision only through the journal, so these are the steps that can race.
RACES = {
    "read": [APPROVE, REJECT, WITHDRAW, PAUSE],
    "write": [APPROVE, REJECT, WITHDRAW, PAUSE, OVERTAKEN],
    "again": [OVERRULE, Decide("approve", stale=True), WITHDRAW, UNPAUSE, PAST_THE_APPROVAL],
    "send": [Fault.REQUEST_LOST],
}

# One debt has two ids. Its first caller is told Unknown, dies, or is overtaken by the second.
LOOK_ALIKES = {
    "write": [OVERTAKEN, JournalFault.COMMITTED_BUT_REFUSED],
    "send": [Outage(Fault.REPLY_LOST), Crash(returns=False)],
    "execution": [Fault.REVERT, Fault.LANDS_AFTER_A_DAY],
    "again": [APPROVE, REJECT],
}

# Two people must approve. One of them tries twice, under another spelling of their name.
_APPROVERS = [APPROVE, Decide("approve", by="Fi\xa0NANCE"), SECOND_APPROVES, REJECT, OVERRULE]
QUORUM = {"again": [*_APPROVERS, WITHDRAW], "write": [SECOND_APPROVES, REJECT]}
_REJECTERS = [
    Decide(action, by=by) for action in ("reject", "retract") for by in ("finance", "ops")
]
REJECTIONS = {"again": [*_REJECTERS, APPROVE]}
CORRECTIONS = {"again": [REJECT, APPROVE, OVERRULE, WITHDRAW], "write": [REJECT]}

STORE_A_BUDGET = StoreLimits(Limits(daily_budget={"USDC": "1.5"}))
STORE_A_QUORUM = StoreLimits(Limits(ask_above={"USDC": "0.5"}, approvals_needed=2))
STORED_LIMITS = {
    "write": [STORE_A_BUDGET, STORE_A_QUORUM, StoreLimits(None), OVERTAKEN],
    "again": [APPROVE, SECOND_APPROVES, STORE_A_QUORUM, StoreLimits(None)],
}

# A task is declared unpaid, other details are then held, refused or sent, and the old ones land.
LATE_LANDINGS = {
    "execution": [Fault.LANDS_AFTER_A_DAY, Fault.FALLBACK_LANDS_LATE],
    "send": [Outage(Fault.REPLY_LOST)],
    "simulate": [Fault.UNAUTHORIZED],
    "again": [Resolve(0, skip_wait=True), RESOLVE_NEXT_DAY, Jump(2 * HOUR), APPROVE],
}

_CANCELS = [Cancel(), Cancel(resubmits=True)]
QUEUE = {
    "read": [Cancel()],
    "simulate": [Cancel(), Jump(2 * HOUR)],
    "write": [*_CANCELS, Crash(), JournalFault.COMMITTED_BUT_REFUSED, Jump(2 * HOUR)],
    "send": [Cancel(), Crash(), Fault.REPLY_LOST, Fault.REQUEST_LOST, Fault.UNAUTHORIZED],
    "execution": [Fault.REVERT],
    "again": [*_CANCELS, PAST_THE_LOCK, PAST_THE_KEY],
}
"""A jump of two hours outlasts the submissions of the searches that use this."""
QUEUE_RACES = {
    "write": [*_CANCELS, Decide("reject"), Decide("approve")],
    "send": [Fault.REPLY_LOST],
    "execution": [Fault.REVERT],
}
