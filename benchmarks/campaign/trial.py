"""Runs one client through one scenario, with a sandbox and a journal of its own."""

import random
import tempfile
import time
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from keeperhub_async.testing import Sandbox

from . import killing
from .job import Job, Verdict

_HOUR = 3600
_TIMEOUT = 60


class Result(NamedTuple):
    known: bool
    """The last answer was "paid" with exactly one payment, or "unpaid" with none."""
    wrong: bool
    """Some answer was a verdict that the ledger contradicted."""
    double: bool
    killed: str | None = None


class Model:
    """Payments are counted from the sandbox's ledger."""

    def settings(self, rng):
        """Returns extra arguments for the sandbox and for the job."""
        return {}, {}

    def count(self, sandbox, job):
        return len(sandbox.payments)

    def reset(self):
        """There is nothing to reset, since each sandbox has a new ledger."""


class ModelWithCalls(Model):
    """Each payment is a contract call, and calls are counted from the sandbox's ledger."""

    def settings(self, rng):
        return {}, {"as_contract_call": True}

    def count(self, sandbox, job):
        return len(sandbox.calls)


def run_trial(ledger, scenario, client, seed):
    """The caller asks up to three times, and stops when it is told that the task is paid."""
    rng = random.Random(seed)
    with _new_sandbox_and_job(ledger, scenario, rng) as (sandbox, job):
        scenario.arrange(sandbox, rng, job)
        killed, wrong = None, False
        if scenario.first_call == "killed":
            with _new_sandbox_and_job(ledger, scenario, rng) as (_, rehearsal):
                length = killing.time_call(client, rehearsal)
            killed = killing.kill_call(client, job, sandbox, after=rng.uniform(0, 1.1) * length)

        with ExitStack() as stack:
            pay = stack.enter_context(client(job))
            for call, away in enumerate((0, *scenario.away), start=1):
                if away:
                    stack.close()
                    _let_time_pass(sandbox, away)
                    pay = stack.enter_context(client(job))
                if call == 1 and killed:
                    continue
                verdict = pay()
                # In this order, a payment that lands between the two reads is seen by one.
                in_flight, paid = sandbox.in_flight, ledger.count(sandbox, job)
                wrong |= verdict is Verdict.PAID and not paid
                wrong |= verdict is Verdict.UNPAID and bool(paid or in_flight)
                if verdict is Verdict.PAID and (call > 1 or scenario.first_call == "heard"):
                    break
                if not scenario.lasting:
                    sandbox.clear_faults()

        _let_time_pass(sandbox, _HOUR)  # Whatever is still on its way lands.
        paid = ledger.count(sandbox, job)
    known = (verdict, paid) in ((Verdict.PAID, 1), (Verdict.UNPAID, 0))
    return Result(known, wrong, paid > 1, killed)


def _let_time_pass(sandbox, seconds):
    """Moves the clock once the sandbox has read all that the closed client wrote.

    On a busy machine a request can still lie in a socket, and would arrive a day late.
    """
    # Connections are accepted in order, so after this reply none is waiting to be.
    with urlopen(f"{sandbox.url}/api/chains", timeout=_TIMEOUT) as reply:
        reply.read()
    give_up = time.monotonic() + _TIMEOUT
    while sandbox._server._connections:
        if time.monotonic() > give_up:
            raise RuntimeError("the client has left a connection open")
        time.sleep(0.002)
    sandbox.advance(seconds)


@contextmanager
def _new_sandbox_and_job(ledger, scenario, rng):
    for_sandbox, for_job = ledger.settings(rng)
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(
            send_time=scenario.send_time, poll_interval=0.1, retry_after=0.1, **for_sandbox
        ) as sandbox,
    ):
        job = Job(
            task_id=f"invoice-{rng.randrange(10**9)}",
            recipient="0x" + rng.randbytes(20).hex(),
            amount=str(Decimal(rng.randint(1, 999)) / 100),
            base_url=sandbox.url,
            api_key=sandbox.api_key,
            journal=Path(folder) / "journal.db",
            **for_job,
        )
        yield sandbox, job
