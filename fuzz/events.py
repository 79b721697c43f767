"""Event sequences into the machine: two clients, one journal and one task, on a virtual clock.

An input is a script of words, each a letter and one character of argument (0-9, then a-z); any
other bytes are folded onto those. ``_Script`` has the letters, and ``referee`` the properties.
"""

import string

from keeperhub_core.machine import CallService
from keeperhub_core.testing import Fault

from .referee import TRANSFER
from .world import World

DEEP = {
    "verified success",
    "success by the chain",
    "definite failure",
    "unknown: crash_suspected",
    "unknown: key_expired",
    "unknown: journal_unavailable",
    "resend",
    "runs listed",
    "resend after a listing",
    "overlapping calls",
}

_DIGITS = (string.digits + string.ascii_lowercase).encode()
_FAULTS = list(Fault)
_OF_REQUESTS = _FAULTS[: _FAULTS.index(Fault.REVERT)]
_OF_EXECUTIONS = _FAULTS[_FAULTS.index(Fault.REVERT) :]
# Both sides of each age at which the client or the service changes its mind.
_JUMPS = (1, 30, 120, 535, 545, 605, 900, 3700, 82_795, 82_805, 86_500)
_CALLS = (
    lambda core: core.transfer(TRANSFER),
    lambda core: core.resume(TRANSFER.task_id),
    lambda core: core.status(task_id=TRANSFER.task_id),
    lambda core: core.transfer(TRANSFER, deadline=0.5),
)


def _pick(choices, number):
    return choices[number % len(choices)]


class _Script:
    def __init__(self, world):
        self.world = world
        self.client = world.clients[0]
        self.words = {
            "c": self.choose_client,
            "b": lambda n: self.client.begin(_pick(_CALLS, n)),
            "n": self.step,
            "w": self.run_until_send,
            "g": self.run_until_done,
            "k": lambda n: self.client.restart(rotate_key=n % 4 == 3),
            "t": lambda n: world.service.advance(_pick(_JUMPS, n)),
            "z": lambda n: self.client.suspend(_pick(_JUMPS, n)),
            "o": lambda n: self.client.set_wall_clock_back(_pick(_JUMPS, n)),
            "x": self.execution_fault,
            "f": self.request_fault("send"),
            "d": self.request_fault("simulate"),
            "s": self.request_fault("status"),
            "r": self.request_fault("runs"),
            "u": self.request_fault("user"),
            "j": lambda n: self.client.journal_faults.extend([n % 3] * (1 + n // 3 % 4)),
            "e": lambda n: self.client.refuse_connections(1 + n % 4),
            "m": lambda n: self.client.tampering.append(n),
        }

    def execution_fault(self, number):
        fault = _pick(_OF_EXECUTIONS, number)
        self.world.referee.may_die_before_storing_key |= fault is Fault.CRASH_BEFORE_KEY_STORED
        self.world.service.inject(fault)

    def request_fault(self, kind):
        return lambda n: self.world.service.inject(_pick(_OF_REQUESTS, n), kind)

    def choose_client(self, number):
        self.client = _pick(self.world.clients, number)

    def step(self, number):
        for _ in range(1 + number % 8):
            self.client.step()

    def run_until_send(self, _):
        """Stops with the send at the service and its answer not yet read."""
        self.client.begin(_CALLS[0])
        while self.client.busy:
            command = self.client.step()
            if isinstance(command, CallService) and command.write_within is not None:
                break

    def run_until_done(self, _):
        self.client.begin(_CALLS[0])
        self.client.finish()

    def play(self, text):
        letters = list(self.words)
        for letter, argument in zip(text[::2], text[1::2], strict=False):
            word = self.words.get(chr(letter)) or self.words[_pick(letters, letter)]
            word(_DIGITS.index(argument) if argument in _DIGITS else argument)


def check(data):
    """The first byte chooses an older server (bit 0) and a node to ask (bit 1)."""
    flags = data[0] if data else 0
    world = World(legacy=bool(flags & 1), with_node=bool(flags & 2))
    _Script(world).play(data[1:].replace(b" ", b"").replace(b"\n", b""))
    for client in world.clients:
        client.finish()
    world.service.advance(3600)
    world.referee.paid_at_most_once()
    return world.referee.reached
