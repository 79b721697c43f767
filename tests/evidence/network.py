"""Carries requests to the model, on its clock, and keeps to the assumptions about delay."""

import math

import attrs

from keeperhub_core.testing import Fault
from tests.evidence.judge import Written, named_in


@attrs.define(eq=False)
class Request:
    task_id: str
    kind: str
    command: object
    api_key: str
    written: Written | None
    """Set on a send."""
    over_at: float
    """When its client stopped waiting, or will have."""
    arrives_at: float = 0
    fault: Fault | None = None
    delivery: object = None
    resends: list = attrs.field(factory=list)
    """The task's sends that left after this one's exchange was over."""

    @property
    def overtaken(self):
        deliveries = (each.delivery for each in self.resends)
        return any(each and each.ready and named_in(each) for each in deliveries)


class Network:
    def __init__(self, service, assumptions, choose_fault, run_started):
        self._service, self._assumptions = service, assumptions
        self._choose_fault, self._run_started = choose_fault, run_started
        self._delayed = []
        self._arriving = self._run_fault = None
        # Stands in for the model's queues, so that a fault meets the very request it is meant for.
        service._world.faults = self
        self.runs = service._organisations[service.wallet].runs

    def take(self, kind):
        if kind != "execution":
            return self._arriving.fault
        self._run_fault = self._choose_fault()
        return self._run_fault

    @property
    def next_arrival(self):
        return min([each.arrives_at for each in self._delayed], default=math.inf)

    def on_the_way(self):
        keeps_order = self._assumptions.not_overtaken
        return [each for each in self._delayed if not (keeps_order and each.overtaken)]

    def post(self, request, delay=0):
        now, limits = self._service.now, self._assumptions
        if request.written:
            for other in self._delayed:
                if other.written and other.task_id == request.task_id and other.over_at <= now:
                    other.resends.append(request)
            if delay >= (limits.resend_within if request.written.repeats else limits.send_within):
                return
        request.arrives_at = now + delay
        if delay:
            self._delayed.append(request)
        else:
            self._arrive(request)

    def deliver(self):
        for request in [each for each in self._delayed if each.arrives_at <= self._service.now]:
            arrives = request in self.on_the_way()
            self._delayed.remove(request)
            if arrives:
                self._arrive(request)

    def _arrive(self, request):
        command, before = request.command, len(self.runs)
        headers = {**dict(command.headers), "Authorization": f"Bearer {request.api_key}"}
        self._arriving, self._run_fault = request, None
        request.delivery = self._service.receive(
            command.method, command.path, headers, command.body
        )
        if len(self.runs) > before:
            keyless = self._run_fault is Fault.CRASH_BEFORE_KEY_STORED
            self._run_started(request, self.runs[-1], keyless)
