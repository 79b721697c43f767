"""What is the same for every client: the work, the time allowed, and the possible answers."""

import enum
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

CHAIN_ID = 84532
USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"

# These are in seconds, and are short so that thousands of trials take minutes.
DEADLINE = 1.5
REQUEST_TIMEOUT = 0.4
BACKOFF = 0.02
MAX_BACKOFF = 0.3


class Verdict(enum.Enum):
    PAID = enum.auto()
    UNPAID = enum.auto()
    UNKNOWN = enum.auto()


class Job(NamedTuple):
    """One payment of USDC, and where to make it.

    Each client is a context manager that takes a job and yields a function. That function tries
    to pay the job, and returns a ``Verdict``.
    """

    task_id: str
    recipient: str
    amount: str
    base_url: str
    api_key: str
    journal: Path
    node_url: str | None = None
    private_key: bytes | None = None
    as_contract_call: bool = False
    """The payment is made by calling the token's ``transfer`` function."""

    @property
    def units(self):
        return int(Decimal(self.amount).scaleb(6))
