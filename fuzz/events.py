"""Fuzzes sequences of events: two clients, one journal and one task, under the judge.

An input is a script of two-character words: a letter, which ``Script.words`` maps to an action,
and its argument (0-9, then a-z). Any other byte is folded onto those.
"""

import string
from collections import defaultdict, deque

import attrs

from keeperhub_core import Failed, Policy, Succeeded, Unknown
from tests.harness.faults import EXECUTION_FAULTS, REQUEST_FAULTS, ConnectFault, JournalFault
from tests.harness.network import REQUEST_KINDS
from tests.harness.world import World

from .tampering import tamper

DEEP = {
    "verified success",
    "success by the chain",
    "definite failure",
    "unknown: crash_suspected",
    "unknown: key_expired",
    "unknown: journal_unavailable",
    "resend",
    "runs listed",
    "resend after the key's lock has lapsed",
    "overlapping calls",
}

# With few polls in each call, runs are short, and the fuzzer can make more of them.
_POLICY = Policy(deadline=40, request_timeout=10, backoff=4)
_KEY_LOCK = 600
_DIGITS = (string.digits + string.ascii_lowercase).encode()
# These fall on both sides of each age at which the client or the service changes its behaviour.
_JUMPS = (1, 30, 120, 535, 545, 605, 900, 3700, 82_795, 82_805, 86_500)
_CALLS = (("pay", None), ("resume", None), ("status", None), ("pay", 0.5))
_JOURNAL_FAULTS = (JournalFault.REFUSED, JournalFault.COMMITTED_BUT_REFUSED, JournalFault.TIMED_OUT)


def _pick(choices, number):
    return choices[number % len(choices)]


class Script:
    """Plays the words of one input. Each word acts on the chosen client."""

    def __init__(self, world):
        self.world = world
        self.clients = [world.client(), world.client()]
        self.chosen = 0
        self.reached = set()
        self.faults = defaultdict(deque)
        """The faults that wait for the next journal use, or the next request of a kind."""
        self.forgeries = deque()
        world.rewrite = self.forge
        self.words = {
            "c": self.choose_client,
            "b": lambda n: self.begin(*_pick(_CALLS, n)),
            "n": self.take_steps,
            "w": self.run_until_sent,
            "g": self.run_until_done,
            "k": self.kill,
            "t": lambda n: self.pause_all(_pick(_JUMPS, n)),
            "z": lambda n: self.sleep(_pick(_JUMPS, n)),
            "o": lambda n: world.shift_clock(self.client, -_pick(_JUMPS, n)),
            "x": lambda n: world.execution_faults.append(_pick(EXECUTION_FAULTS, n)),
            "f": self.request_fault("send"),
            "d": self.request_fault("simulate"),
            "s": self.request_fault("status"),
            "r": self.request_fault("runs"),
            "u": self.request_fault("user"),
            "j": self.journal_faults,
            "e": self.refuse_connections,
            "m": self.forgeries.append,
        }

    def play(self, text):
        letters = list(self.words)
        for letter, argument in zip(text[::2], text[1::2], strict=False):
            word = self.words.get(chr(letter)) or self.words[_pick(letters, letter)]
            word(_DIGITS.index(argument) if argument in _DIGITS else argument)
        for number in range(len(self.clients)):
            self.choose_client(number)
            while self.call:
                self.step()
        self.world.wait(3600)

    @property
    def client(self):
        return self.clients[self.chosen]

    @property
    def call(self):
        return next(iter(self.world.calls_of(self.client)), None)

    # Words

    def choose_client(self, number):
        self.chosen = number % len(self.clients)

    def begin(self, method="pay", deadline=None):
        if not self.call:
            if self.world.running:
                self.reached.add("overlapping calls")
            self.world.ask(self.client, method, deadline=deadline).on_end = self.note_outcome

    def take_steps(self, number):
        for _ in range(1 + number % 8):
            if self.call:
                self.step()

    def run_until_sent(self, _):
        """Stops when a send has reached the service and its answer has not been read."""
        self.begin()
        while self.call and self.step() != "send":
            pass

    def run_until_done(self, _):
        self.begin()
        while self.call:
            self.step()

    def kill(self, number):
        self.world.crash(self.client)
        if number % 4 == 3:
            self.clients[self.chosen] = self.world.client(rotated_key=True)

    def pause_all(self, seconds):
        for client in self.clients:
            self.world.freeze(client, seconds)
        self.world.wait(seconds)

    def sleep(self, seconds):
        self.world.suspend(self.client, seconds)
        self.world.wait(seconds)

    def request_fault(self, kind):
        return lambda number: self.faults[kind].append(_pick(REQUEST_FAULTS, number))

    def journal_faults(self, number):
        self.faults["journal"] += [_pick(_JOURNAL_FAULTS, number)] * (1 + number // 3 % 4)

    def refuse_connections(self, number):
        self.faults["connect"] += [ConnectFault.CONNECT_REFUSED] * (1 + number % 4)

    # Running the chosen client

    def step(self):
        """Takes the call's next step while the other client is stopped, and returns its name."""
        call, world = self.call, self.world
        for other in self.clients:
            awake_from = max(other.wakes_at, world.service.now)
            if other is not self.client and call.due > awake_from:
                world.freeze(other, call.due - awake_from)
        while call.due > world.service.now:
            world.tick(call.due)
        step = call.next_step
        if step == "runs":
            self.reached.add("runs listed")
        elif step == "send" and call.facts.journalled and call.facts.journalled.is_resend:
            open_sends = world.judge.tasks[call.task_id].open_sends
            is_late = any(world.service.now - send.at > _KEY_LOCK for send in open_sends)
            self.reached.add("resend after the key's lock has lapsed" if is_late else "resend")
        world.step(call, self.next_fault(step))
        return step

    def next_fault(self, step):
        if step in ("read", "write"):
            queue = self.faults["journal"]
        else:
            queue = step in REQUEST_KINDS and (self.faults["connect"] or self.faults[step])
        return queue.popleft() if queue else None

    def forge(self, command, reply):
        # A zero lets one reply through, so that a script can aim at a later one.
        if self.forgeries and (choice := self.forgeries.popleft()):
            self.world.judge.reply_forged()
            place, change = choice + len(self.world.calls), choice + int(self.world.service.now)
            return attrs.evolve(reply, body=tamper(reply.body, place, change))
        return reply

    def note_outcome(self, call):
        match call.outcome:
            case Succeeded(vouched_by=who):
                self.reached.add("success by the chain" if who == "chain" else "verified success")
            case Failed(execution_id=execution_id):
                self.reached.add("definite failure" if execution_id else "refused")
            case Unknown(reason=reason):
                self.reached.add(f"unknown: {reason}")


def check(data):
    """The first byte chooses an older server (bit 0) and a node to ask (bit 1)."""
    flags = data[0] if data else 0
    world = World(policy=_POLICY, poll_interval=15, legacy=bool(flags & 1), node=bool(flags & 2))
    script = Script(world)
    script.play(data[1:].replace(b" ", b"").replace(b"\n", b""))
    return script.reached
