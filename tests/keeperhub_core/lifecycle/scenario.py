"""The virtual driver, with the shortcuts that the lifecycle's tests share."""

import json

import attrs
import pytest

from keeperhub_core import ResolutionRefused
from keeperhub_core._task.codec import decode
from keeperhub_core.machine import CallService, MemoryStore, Reply, UseJournal
from keeperhub_core.testing import Fault
from tests.harness.client import VirtualClient
from tests.harness.driver import Driver
from tests.harness.network import kind_of
from tests.support import Killed, at, die, invoice

TASK = "invoice-42"
MINUTE, HOUR, DAY = 60, 3600, 86400
COIN = {"token": "native", "amount": "0.001"}
UNPAID = ("failed", "declared_unpaid", "later")


def reply(body, status=200, **headers):
    return Reply(status=status, headers=headers, body=json.dumps(body).encode())


def is_send(command):
    return isinstance(command, CallService) and kind_of(command) == "send"


def is_key_question(command):
    return isinstance(command, CallService) and kind_of(command) == "key"


def asks(command, word):
    return isinstance(command, CallService) and word in command.path


def why(outcome):
    """Returns the kind of a ``Failed`` or an ``Unknown``, its reason and its next step."""
    return outcome.outcome, outcome.reason, outcome.next_step


def refused(scenario, words, **decision):
    """Asserts that ``resolve`` refuses the decision (by default "unpaid") with these words."""
    with pytest.raises(ResolutionRefused, match=f"'{TASK}' .*{words}"):
        scenario.resolve(**decision or {"declare": "unpaid"})


def strangers(scenario, **changes):
    """Pays from the same wallet through another journal, so that no task owns the execution."""
    return scenario.hub(store=MemoryStore()).transfer(invoice("stranger", **changes))


class Scenario(Driver):
    """Each shortcut makes a new client, as a script does when it is run again."""

    def __init__(self, **options):
        super().__init__(**options)
        self.settings = {}
        self.advance, self.inject = self.service.advance, self.service.inject

    def hub(self, **settings):
        return VirtualClient(self, **self.settings | settings)

    def pay(self, task_id=TASK, *, deadline=None, on_step=None, **changes):
        return self.hub(on_step=on_step).transfer(invoice(task_id, **changes), deadline=deadline)

    def pay_with(self, fault, **changes):
        self.inject(fault)
        return self.pay(**changes)

    def status(self, **options):
        return self.hub().status(task_id=TASK, **options)

    def resolve(self, **options):
        return self.hub().resolve(TASK, note="I looked", **options)

    def die_at(self, kind, *faults, occurrence=1, **changes):
        """Pays under these faults, and kills the call at a step of this kind."""
        for fault in faults:
            self.inject(fault)
        with pytest.raises(Killed):
            self.pay(on_step=at(kind, die, occurrence), **changes)

    def abandon(self, *faults, **options):
        """Leaves the task with an open send."""
        self.die_at("no_answer", *faults or [Fault.REPLY_LOST], **options)

    def before_the_write(self, action):
        """Acts once, just before the next change reaches the journal."""

        def intercept(command):
            if isinstance(command, UseJournal) and command.change:
                self.intercept = lambda command: None
                action()

        self.intercept = intercept

    def amend_status(self, amend):
        """From now on, ``amend(body)`` gives the fields to change in each status reply."""

        def rewrite(command, answer):
            if not asks(command, "/status") or answer.status != 200:
                return answer
            body = json.loads(answer.body)
            return attrs.evolve(answer, body=json.dumps(body | amend(body)).encode())

        self.rewrite = rewrite

    @property
    def record(self):
        return next(decode(row.document) for row in self.store if row.summary.task_id == TASK)

    @property
    def history(self):
        return [entry.kind for entry in self.record.history]

    @property
    def paid(self):
        return len(self.service.payments)

    def forget(self):
        """Clears the logs of commands and requests."""
        self.commands.clear()
        self.service.requests.clear()

    @property
    def requests(self):
        return [request.kind for request in self.service.requests]

    @property
    def story(self):
        return [f"{step.phase} {step.kind}" for step in self.steps()]
