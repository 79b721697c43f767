"""A driver on a virtual clock, for what sockets cannot show: hours, clock jumps and pacing."""

import heapq
import itertools

from keeperhub_core._shelf import Shelf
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


class Virtual:
    """Runs machines side by side against the model.

    ``intercept(command)`` may answer a command itself, by giving anything but None.
    """

    def __init__(self, *, latency=0.0, **options):
        self.service = Service(**{"rate_limit": None} | options)
        self.shelf = Shelf()
        self.latency = latency
        self.wall_offset = self.monotonic_offset = 0.0
        self.intercept = lambda command: None
        self.commands = []
        self.dates = True
        self._seeds = itertools.count()
        self._agenda, self._order, self._waits = [], itertools.count(), {}

    def core(self, **settings):
        return Core(api_key=self.service.api_key, seed=f"core-{next(self._seeds)}", **settings)

    @property
    def now(self):
        now = self.service.now
        return Instant(wall=now + self.wall_offset, monotonic=now - 1e9 + self.monotonic_offset)

    def sleep(self, seconds):
        """As a laptop does: the monotonic clock stands still."""
        self.service.advance(seconds)
        self.monotonic_offset -= seconds

    def steps(self, kind):
        notes = (each.step for each in self.commands if isinstance(each, Notify))
        return [step for step in notes if step.kind == kind]

    def run(self, core, machine):
        return self.run_many(core, [machine])[0]

    def run_many(self, core, machines, concurrency=1):
        machines, results = iter(machines), []
        self._agenda.clear()

        def start():
            if machine := next(machines, None):
                self._after(0, advance, machine, None)

        def advance(machine, event):
            try:
                command = machine.advance(event, self.now)
                self.commands.append(command)
                answer = None if isinstance(command, Finish) else self.intercept(command)
            except BaseException:
                machine.close()
                raise
            if isinstance(command, Finish):
                machine.close()
                results.append(command.result)
                start()
            elif answer is not None:
                self._after(self.latency, advance, machine, answer)
            else:
                self._obey(machine, command, lambda event: advance(machine, event))
            for woken in core.take_woken():
                if wake := self._waits.get(woken):
                    self._after(0, wake)

        for _ in range(concurrency):
            start()
        while self._agenda:
            due, _, action, arguments = heapq.heappop(self._agenda)
            if getattr(action, "is_due", lambda: True)():
                self.service.advance(max(due - self.service.now, 0))
                action(*arguments)
        return results

    def _after(self, seconds, action, *arguments):
        entry = (self.service.now + seconds, next(self._order), action, arguments)
        heapq.heappush(self._agenda, entry)

    def _obey(self, machine, command, answer):
        match command:
            case Notify():
                self._after(0, answer, None)
            case UseJournal():
                self._after(0, answer, self.shelf.use(command))
            case Approve():
                self._after(0, answer, command.approve(command.transfer, command.simulation))
            case CallNode():
                self._after(command.timeout, answer, NoReply(sent=True, cause="silence"))
            case CallService():
                self._after(self.latency / 2, self._arrive, command, answer)
            case Wait():

                def wake():
                    del self._waits[machine]
                    answer(None)

                wake.is_due = lambda: self._waits.get(machine) is wake
                self._waits[machine] = wake
                self._after(command.seconds, wake)

    def _arrive(self, command, answer):
        headers = {"Authorization": f"Bearer {self.service.api_key}", **dict(command.headers)}
        delivery = self.service.receive(command.method, command.path, headers, command.body)
        give_up = self.service.now + command.timeout - self.latency / 2

        def look():
            if delivery.ready and delivery.fate == "whole":
                headers = {name.lower(): value for name, value in dict(delivery.headers).items()}
                if not self.dates:
                    del headers["date"]
                reply = Reply(status=delivery.status, headers=headers, body=delivery.body)
                self._after(self.latency / 2, answer, reply)
            elif delivery.ready and delivery.fate in ("lost", "cut"):
                answer(NoReply(sent=True, cause="closed"))
            elif delivery.ready or delivery.ready_at > give_up:
                silence = NoReply(sent=True, cause="silence")
                self._after(give_up - self.service.now, answer, silence)
            else:
                self._after(delivery.ready_at - self.service.now, look)

        look()
