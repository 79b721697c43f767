"""A driver on a virtual clock, for what sockets cannot show: hours, clock jumps and pacing."""

import heapq
import itertools

from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core.machine import (
    Approve,
    CallNode,
    CallService,
    Core,
    Finish,
    Instant,
    NoReply,
    Notify,
    Reply,
    UseJournal,
    Wait,
)
from keeperhub_core.testing import Service

_MOST_COMMANDS_AT_ONCE = 500


class Virtual:
    """Runs machines side by side against the model.

    ``intercept(command)`` may answer a command itself, by giving anything but None, and
    ``rewrite(command, reply)`` may alter what the model answered.
    """

    def __init__(self, *, latency=0.0, **options):
        self.service = Service(**{"rate_limit": None} | options)
        self.store = MemoryStore()
        self.latency = latency
        self.wall_offset = self.monotonic_offset = 0.0
        self.intercept = lambda command: None
        self.rewrite = lambda command, reply: reply
        self.commands = []
        self.dates = True
        self._seeds = itertools.count()

    def core(self, **settings):
        usual = {"api_key": self.service.api_key, "seed": f"core-{next(self._seeds)}"}
        return Core(**usual | settings)

    @property
    def now(self):
        now = self.service.now
        return Instant(wall=now + self.wall_offset, monotonic=now - 1e9 + self.monotonic_offset)

    def sleep(self, seconds):
        """As a laptop does: the monotonic clock stands still."""
        self.service.advance(seconds)
        self.monotonic_offset -= seconds

    def steps(self, kind=None):
        notes = (each.step for each in self.commands if isinstance(each, Notify))
        return [step for step in notes if kind in (None, step.kind)]

    def run(self, core, machine, **client):
        return self.run_many(core, [machine], **client)[0]

    def run_many(self, core, machines, concurrency=1, **client):
        """A hook may start another run, which ends before this one goes on."""
        return _Run(self, core, iter(machines), **client).results(concurrency)


class _Run:
    def __init__(self, world, core, machines, api_key=None, store=None, watch=lambda command: None):
        self._world, self._service, self._core = world, world.service, core
        self._machines, self._results = machines, []
        self._api_key, self._store = api_key or world.service.api_key, store or world.store
        self._watch = watch
        self._agenda, self._order, self._waits = [], itertools.count(), {}
        self._since_wait = 0

    def results(self, concurrency):
        for _ in range(concurrency):
            self._start()
        while self._agenda:
            due, _, action, arguments = heapq.heappop(self._agenda)
            if getattr(action, "is_due", lambda: True)():
                self._service.advance(max(due - self._service.now, 0))
                action(*arguments)
        return self._results

    def _start(self):
        if machine := next(self._machines, None):
            self._after(0, self._advance, machine, None)

    def _advance(self, machine, event):
        world = self._world
        try:
            command = machine.advance(event, world.now)
            world.commands.append(command)
            self._since_wait = 0 if isinstance(command, Wait | Finish) else self._since_wait + 1
            assert self._since_wait < _MOST_COMMANDS_AT_ONCE, "the machine spins"
            self._watch(command)
            answer = None if isinstance(command, Finish) else world.intercept(command)
        except BaseException:
            machine.close()
            raise
        if isinstance(command, Finish):
            machine.close()
            self._results.append(command.result)
            self._start()
        elif answer is not None:
            self._after(world.latency, self._advance, machine, answer)
        else:
            self._obey(machine, command, lambda event: self._advance(machine, event))
        for woken in self._core.take_woken():
            if wake := self._waits.get(woken):
                self._after(0, wake)

    def _after(self, seconds, action, *arguments):
        entry = (self._service.now + seconds, next(self._order), action, arguments)
        heapq.heappush(self._agenda, entry)

    def _obey(self, machine, command, answer):
        match command:
            case Notify():
                self._after(0, answer, None)
            case UseJournal():
                self._after(0, answer, self._store.use(command))
            case Approve():
                self._after(0, answer, command.approve(command.transfer, command.simulation))
            case CallNode():
                self._after(command.timeout, answer, NoReply(sent=True, cause="silence"))
            case CallService():
                self._after(self._world.latency / 2, self._arrive, command, answer)
            case Wait():

                def wake():
                    del self._waits[machine]
                    answer(None)

                wake.is_due = lambda: self._waits.get(machine) is wake
                self._waits[machine] = wake
                self._after(command.seconds, wake)

    def _arrive(self, command, answer):
        world, service = self._world, self._service
        headers = {"Authorization": f"Bearer {self._api_key}", **dict(command.headers)}
        delivery = service.receive(command.method, command.path, headers, command.body)
        give_up = service.now + command.timeout - world.latency / 2

        def look():
            if delivery.ready and delivery.fate == "whole":
                headers = {name.lower(): value for name, value in dict(delivery.headers).items()}
                if not world.dates:
                    del headers["date"]
                reply = Reply(status=delivery.status, headers=headers, body=delivery.body)
                self._after(world.latency / 2, answer, world.rewrite(command, reply))
            elif delivery.ready and delivery.fate in ("lost", "cut"):
                answer(NoReply(sent=True, cause="closed"))
            elif delivery.ready or delivery.ready_at > give_up:
                silence = NoReply(sent=True, cause="silence")
                self._after(give_up - service.now, answer, silence)
            else:
                self._after(delivery.ready_at - service.now, look)

        look()
