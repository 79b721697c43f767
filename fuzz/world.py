"""A driver for the machine that moves one command at a time, against the model of the service."""

import json
from collections import deque

import attrs

from keeperhub_core import JournalError, JournalTimeout, Policy, TaskConflict
from keeperhub_core._task.memory_store import MemoryStore
from keeperhub_core.machine import (
    CallNode,
    CallService,
    Core,
    Finish,
    Instant,
    NoReply,
    Reply,
    UseJournal,
    Verification,
    Wait,
)
from keeperhub_core.testing import Service

from .evidence import TRANSFER_TOPIC
from .referee import TRANSFER, Referee
from .tampering import tamper

# Few polls to a call keep the runs short, and so many.
_POLICY = Policy(deadline=40, request_timeout=10, backoff=4)
_MOST_COMMANDS = 2000


class World:
    def __init__(self, *, legacy, with_node):
        self.service = Service(send_time=4, poll_interval=15, legacy=legacy)
        self.journal = MemoryStore()
        self.referee = Referee(self.service)
        self.verification = Verification(chain_ids=frozenset([TRANSFER.chain.id] * with_node))
        self.clients = [Client(self, "a"), Client(self, "b")]

    def ask_node(self, body):
        request = json.loads(body)
        if request["method"] == "eth_getTransactionReceipt":
            result = self._receipt(*request["params"])
        else:
            result = hex(TRANSFER.chain.id if request["method"] == "eth_chainId" else 2_000_000)
        return Reply(status=200, body=json.dumps({"id": 1, "result": result}).encode())

    def _receipt(self, tx_hash):
        if not (mined := self.service._world.ledger.receipt(tx_hash)):
            return None
        logs = [
            {
                "address": paid.token,
                "topics": [TRANSFER_TOPIC, _topic(paid.sender), _topic(paid.recipient)],
                "data": hex(int(paid.amount.scaleb(6))),
            }
            for paid in self.service.payments
            if paid.hash == tx_hash
        ]
        return {
            "transactionHash": tx_hash,
            "status": hex(mined.ok),
            "blockNumber": hex(mined.block),
            "from": self.service.wallet,
            "to": TRANSFER.token,
            "logs": logs,
        }


def _topic(address):
    return "0x" + address[2:].zfill(64)


class Client:
    """A process. A command takes effect at once, and the next ``step`` reads its answer."""

    def __init__(self, world, name):
        self.journal_faults = deque()
        """0 fails before the commit, 1 after it, and 2 times out."""
        self.tampering = deque()
        self._world, self._service, self._name = world, world.service, name
        self._api_key = world.service.api_key
        self._lives = self._refusals = 0
        self._slept = self._set_back = 0.0
        self._machine = None
        self.restart()

    @property
    def busy(self):
        return self._machine is not None

    def restart(self, rotate_key=False):
        """As after ``kill -9``: the answer that it was waiting for is never read."""
        self._end()
        self._lives += 1
        if rotate_key:
            self._api_key = self._service.add_key()
        self._core = Core(
            api_key=self._api_key,
            seed=f"{self._name}{self._lives}",
            policy=_POLICY,
            verification=self._world.verification,
        )

    def suspend(self, seconds):
        """As a laptop does, with its monotonic clock stopped."""
        self._slept += seconds
        if self.busy:  # A deadline counts only the time awake.
            self._waited -= min(seconds, max(self._ready_at - self._service.now, 0))
        self._service.advance(seconds)

    def set_wall_clock_back(self, seconds):
        self._set_back += seconds

    def refuse_connections(self, count):
        self._refusals += count

    def begin(self, call):
        if not self.busy:
            if any(client.busy for client in self._world.clients):
                self._world.referee.reached.add("overlapping calls")
            self._machine, self._notes = call(self._core), self._world.referee.new_call()
            self._commands, self._waited = 0, 0.0
            self._answer_in(0, None)

    def finish(self):
        while self.busy:
            self.step()

    def step(self):
        if not self.busy:
            return None
        self._commands += 1
        assert self._commands < _MOST_COMMANDS, "the call spins"
        assert self._waited <= _POLICY.deadline, "the call outlived its deadline"
        self._service.advance(max(self._ready_at - self._service.now, 0))
        event, now = self._read(), self._service.now
        try:
            command = self._machine.advance(
                event, Instant(wall=now - self._set_back, monotonic=now - self._slept)
            )
        except (JournalError, TaskConflict) as error:
            self._notes.raised(error)
            self._end()
            return None
        match command:
            case UseJournal():
                self._use_journal(command)
            case CallService():
                self._call_service(command)
            case CallNode():
                self._answer_in(0, self._heard(command, self._world.ask_node(command.body)))
            case Wait():
                self._answer_in(command.seconds, None)
            case Finish():
                self._notes.finished(command.result)
                self._end()
            case _:
                self._answer_in(0, None)
        return command

    def _end(self):
        if self._machine:
            self._machine.close()
        self._machine = None

    def _answer_in(self, seconds, event):
        self._waited += seconds
        self._ready_at, self._read = self._service.now + seconds, lambda: event

    def _use_journal(self, command):
        fault = self.journal_faults.popleft() if self.journal_faults else None
        stored = self._world.journal.use(command) if fault in (None, 1) else None
        if fault is None:
            self._notes.used_journal(command, stored)
            self._answer_in(0, stored)
        else:
            self._notes.journal_failed = True
            self._answer_in(0, (JournalTimeout if fault == 2 else JournalError)("it failed"))

    def _call_service(self, command):
        if self._refusals:
            self._refusals -= 1
            self._answer_in(0, NoReply(sent=False, cause="refused"))
            return
        self._notes.asking(command)
        headers = {"Authorization": f"Bearer {self._api_key}", **dict(command.headers)}
        delivery = self._service.receive(command.method, command.path, headers, command.body)
        takes = delivery.ready_at - self._service.now
        if takes >= command.timeout or delivery.fate in ("hang", "drip"):
            self._answer_in(command.timeout, NoReply(sent=True, cause="timed out"))
            return
        self._answer_in(takes, NoReply(sent=True, cause="closed"))
        if delivery.fate == "whole":
            self._read = lambda: self._heard(
                command, Reply(status=delivery.status, headers=delivery.headers, body=delivery.body)
            )

    def _heard(self, command, reply):
        # Zero lets a reply by, so that a script can aim at a later one.
        if self.tampering and (choice := self.tampering.popleft()):
            self._world.referee.assumptions_hold = False
            body = tamper(reply.body, choice + self._lives, choice + int(self._service.now))
            reply = attrs.evolve(reply, body=body)
        self._notes.heard(command, reply)
        return reply
