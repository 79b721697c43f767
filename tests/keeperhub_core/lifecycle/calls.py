"""A bare call, and its clock."""

from keeperhub_core import Policy
from keeperhub_core._runtime.context import CallContext, ClientState
from keeperhub_core.machine import Instant, Verification

START = 1000.0


def new_call(deadline=100.0, *, queued=False, like=None, name="call", **policy):
    policy = Policy(**policy)
    shared = ClientState(policy, (), Verification(), "key", "seed")
    call = CallContext(like.client if like else shared, object(), name, deadline, queued)
    call.begin(Instant(wall=START, monotonic=START))
    return call


def tick(call, seconds, *, wall=0.0):
    call.now = Instant(wall=call.now.wall + seconds + wall, monotonic=call.now.monotonic + seconds)
