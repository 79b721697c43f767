"""Delivers requests to the model, at once or late, within the assumptions about delay."""

import math

import attrs

from keeperhub_core.testing import Fault
from keeperhub_core.testing._routes import classify
from tests.harness.replies import execution_named_in

REQUEST_KINDS = ("simulate", "send", "key", "status", "runs", "user", "other")
_LOOKUPS = {"/api/analytics/runs": "runs", "/api/user": "user"}


def kind_of(command):
    """Returns the kind of a ``CallService``, as ``Service.inject`` names it."""
    if command.method == "POST":
        return classify(command.method, command.path, command.body)[0]
    path = command.path.partition("?")[0]
    return "status" if path.endswith("/status") else _LOOKUPS.get(path, "other")


@attrs.frozen(kw_only=True)
class Assumptions:
    """The assumptions of docs/guarantees.md that faults could otherwise break."""

    send_within: float = 600
    """A first send arrives within this many seconds, or never."""
    resend_within: float = 60
    """A resend arrives within this many seconds, or never."""
    not_overtaken: bool = True
    """A send does not arrive after its resend was answered."""
    freed_key_is_seen: bool = True
    """If the server frees the key of an execution that paid, then the reply that names it is
    stored, or the list of runs that is read before the repeat shows its failure."""
    sleep_is_seen: bool = True
    """A pause of the client shows on at least one of its clocks."""


@attrs.define(eq=False)
class Request:
    """One request to KeeperHub, from the moment that it leaves the client."""

    call: object
    kind: str
    command: object
    abandoned_at: float
    """When the client stopped waiting for the reply, or will stop."""
    is_resend: bool = False
    fault: Fault | None = None
    arrives_at: float = 0
    delivery: object = None
    """The model's ``Delivery``, once the request has arrived."""
    resends: list = attrs.field(factory=list)
    """The task's sends that left after the client had abandoned this one."""

    @property
    def overtaken(self):
        deliveries = (resend.delivery for resend in self.resends)
        return any(each and each.ready and execution_named_in(each) for each in deliveries)


class Network:
    """Holds the delayed requests, and calls ``arrive(request)`` when each one is due."""

    def __init__(self, service, assumptions, arrive):
        self._service, self._assumptions, self._arrive = service, assumptions, arrive
        self._delayed = []

    @property
    def next_arrival(self):
        return min([request.arrives_at for request in self._delayed], default=math.inf)

    def in_transit(self):
        """Returns the delayed requests that will still arrive."""
        keeps_order = self._assumptions.not_overtaken
        return [request for request in self._delayed if not (keeps_order and request.overtaken)]

    def post(self, request, delay=0):
        now, assumptions = self._service.now, self._assumptions
        if request.kind == "send":
            for earlier in self._delayed:
                same_task = earlier.call.task_id == request.call.task_id
                if earlier.kind == "send" and same_task and earlier.abandoned_at <= now:
                    earlier.resends.append(request)
            limit = assumptions.resend_within if request.is_resend else assumptions.send_within
            if delay >= limit:
                return  # The assumptions say that a request this late never arrives.
        request.arrives_at = now + delay
        if delay:
            self._delayed.append(request)
        else:
            self._arrive(request)

    def deliver_due(self):
        for request in [each for each in self._delayed if each.arrives_at <= self._service.now]:
            arrives = request in self.in_transit()
            self._delayed.remove(request)
            if arrives:
                self._arrive(request)
