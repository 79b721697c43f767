"""Runs every schedule within some bounds, each from the start. Nothing is merged or pruned.

A run meets numbered *points*, at each of which something may depart from the usual. A schedule
maps the points at which something does to what. Since runs are deterministic, the schedules that
extend one are found by running it and noting the points that follow its last departure.
"""

import enum
from collections import deque
from collections.abc import Mapping

import attrs

from keeperhub_core import Policy, Succeeded, Unknown
from tests.evidence.judge import Violation
from tests.evidence.troubles import Jump, Process, SetBack, Sleep
from tests.evidence.world import REQUESTS, TASK, World

POLICY = Policy(deadline=7, request_timeout=4, backoff=2)
USUAL = {"send_time": 2, "latency": 1}
_SHARED = ("read", "write", *REQUESTS)


class Order(enum.StrEnum):
    """Departures that are not faults, and so are not counted against the bound."""

    SECOND_CALLER_STARTS = enum.auto()
    OTHER_CALLER_FIRST = enum.auto()


@attrs.frozen(kw_only=True)
class Bounds:
    alphabet: Mapping[str, list]
    """The faults that may strike at each step of a call (see ``Call.at``), and at an
    ``execution``. ``again`` is when a caller that has no payment to show could ask again."""
    faults: int
    callers: int = 1
    joins_at: tuple = (*_SHARED, "reply")
    """The second caller starts before any such step of the first, or after its last call."""
    every_order: bool = False
    """Both callers start at once, and whenever both are ready either may go first."""
    settings: Mapping = USUAL
    """The world's."""


class Run:
    """One schedule, played to its end under the judge."""

    def __init__(self, bounds, schedule):
        self.schedule = schedule
        self.faults = sum(not isinstance(each, Order) for each in schedule.values())
        self.extensions = []
        self.world = World(policy=POLICY, **bounds.settings)
        self.world.next_run_fault = lambda: self._fault_at("execution")
        self.fate = self.violation = None
        self._bounds, self._point, self._last = bounds, 0, max(schedule, default=0)
        self._struck, self._struck_before = 0, {}
        self._callers_to_come = bounds.callers
        try:
            self._play()
            del self.world.next_run_fault
            self.fate = self.world.settle()[TASK.task_id]
        except Violation as violation:
            self.violation = violation

    def _choose(self, options):
        self._point += 1
        if self._point > self._last:
            self.extensions += [(self._point, option) for option in options]
        return self.schedule.get(self._point)

    def _fault_at(self, step):
        room = self.faults < self._bounds.faults
        fault = self._choose(self._bounds.alphabet.get(step, ()) if room else ())
        self._struck += fault is not None
        return fault

    def _ask(self, client):
        call = self.world.start(client)
        self._struck_before[call] = self._struck
        return call

    def _new_caller(self):
        self._callers_to_come -= 1
        return self._ask(self.world.client())

    def _play(self):
        world, call = self.world, self._new_caller()
        if self._bounds.every_order:
            self._new_caller()
        while world.running or self._callers_to_come:
            if not world.running:
                self._new_caller()
            ready = world.ready
            if not ready:
                world.tick()
                continue
            call = self._whose_turn(call if call in ready else ready[0], ready)
            self._apply(self._fault_at(call.at), call)
            if call not in world.running and not isinstance(call.outcome, Succeeded):
                call = self._ask_again(call)

    def _ask_again(self, call):
        """After Unknown a caller stays away, unless it comes back as a fault."""
        disturbed = self._struck > self._struck_before[call]
        fault = self._fault_at("again")
        if fault or (disturbed and not isinstance(call.outcome, Unknown)):
            call = self._ask(call.client)
            self._apply(fault, call)
        return call

    def _whose_turn(self, call, ready):
        if self._bounds.every_order:
            # Other steps touch nothing that the callers share, so they are taken first.
            if private := [each for each in ready if each.at not in _SHARED]:
                return private[0]
            if len(ready) > 1 and self._choose([Order.OTHER_CALLER_FIRST]):
                return next(each for each in ready if each is not call)
        may_start = self._callers_to_come and call.at in self._bounds.joins_at
        if may_start and self._choose([Order.SECOND_CALLER_STARTS]):
            return self._new_caller()
        return call

    def _apply(self, fault, call):
        world = self.world
        match fault:
            case Process.CRASH:
                world.crash(call.client)
            case Sleep(seconds):
                world.sleep(call.client, seconds)
            case Jump(seconds):
                for client in world.clients:
                    world.sleep(client, seconds)
            case SetBack(seconds):
                world.shift_clock(call.client, -seconds)
            case trouble:
                world.step(call, trouble)


def search(bounds):
    """Gives the run of every schedule, once each, shortest first."""
    pending = deque([{}])
    while pending:
        run = Run(bounds, pending.popleft())
        yield run
        pending += [{**run.schedule, point: option} for point, option in run.extensions]
