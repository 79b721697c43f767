"""Which faults the exhaustive search tries at which steps.

docs/how-it-works/search.md lists them.
"""

from keeperhub_core.testing import Fault
from tests.evidence.troubles import (
    OF_EXECUTIONS,
    OF_REQUESTS,
    Disk,
    Jump,
    Late,
    Net,
    Process,
    SetBack,
    Sleep,
    SlowReply,
)
from tests.evidence.world import DAY, MINUTE, REQUESTS

PAST_THE_LOCK, PAST_THE_KEY = Jump(11 * MINUTE), Jump(DAY + 11 * MINUTE)

_CLOCKS = [Sleep(4), Jump(530), PAST_THE_LOCK, PAST_THE_KEY, SetBack(11 * MINUTE)]
_ANYWHERE = [Process.CRASH, *_CLOCKS]
_ON_THE_WIRE = [*OF_REQUESTS, *Net, Late(3, cut=True), Late(59), Late(599), SlowReply(3)]
WIDE = {
    **{step: [*_ON_THE_WIRE, *_ANYWHERE] for step in REQUESTS},
    "read": [Disk.REFUSED, Disk.TIMED_OUT, Disk.SLUGGISH, *_ANYWHERE],
    "write": [*Disk, *_ANYWHERE],
    "reply": _ANYWHERE,
    "again": _CLOCKS,
    "execution": OF_EXECUTIONS,
}

NARROW = {
    "send": [
        Fault.REPLY_LOST,
        Fault.REQUEST_LOST,
        Fault.UNAUTHORIZED,
        Late(3, cut=True),
        Process.CRASH,
        PAST_THE_LOCK,
    ],
    "write": [Process.CRASH, Disk.REFUSED],
    "again": [PAST_THE_LOCK, PAST_THE_KEY],
    "execution": [Fault.REVERT, Fault.CRASH_AFTER_BROADCAST, Fault.CRASH_BEFORE_KEY_STORED],
}

LEAST = {
    "send": [Fault.REPLY_LOST, Late(3, cut=True), Process.CRASH],
    "again": [PAST_THE_LOCK],
    "execution": [Fault.REVERT, Fault.CRASH_AFTER_BROADCAST],
}
