"""Runs a call in a forked process, and sends it SIGKILL part of the way through."""

import os
import signal
import time
import traceback
from contextlib import contextmanager

PHASES = (
    "before any request",
    "between the dry run and the send",
    "between the send and the broadcast",
    "between the broadcast and the answer",
    "between the answer and the call's end",
    "after the call's end",
)


def time_call(client, job):
    """Returns how long the call takes in a forked process when nothing stops it."""
    with _calling(client, job) as (_, progress):
        start = time.monotonic()
        if not progress.read(1):
            raise RuntimeError("the client failed during its call")
        return time.monotonic() - start


def kill_call(client, job, sandbox, after):
    """Kills the call after ``after`` seconds, and returns the phase that it had reached."""
    with _calling(client, job) as (pid, progress):
        time.sleep(after)
        os.kill(pid, signal.SIGKILL)
        requests = [(request.kind, request.status) for request in sandbox.requests]
        paid = sandbox.payments
        ended = progress.read(1)
    answers = [status for kind, status in requests if kind == "send"]
    passed = (True, requests, answers, paid, any(answers), ended)
    return next(name for name, seen in zip(PHASES[::-1], passed[::-1], strict=True) if seen)


@contextmanager
def _calling(client, job):
    """The child writes one byte as its call begins, and another as it ends."""
    reader, writer = os.pipe()
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        try:
            with client(job) as pay:
                os.write(writer, b"(")
                pay()
                os.write(writer, b")")
                while os.getppid() == parent:
                    time.sleep(1)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writer)
    try:
        with open(reader, "rb", buffering=0) as progress:
            if not progress.read(1):
                raise RuntimeError("the client failed before its call")
            yield pid, progress
    finally:
        os.kill(pid, signal.SIGKILL)
        _, status = os.waitpid(pid, 0)
    if os.waitstatus_to_exitcode(status) != -signal.SIGKILL:
        raise RuntimeError("the client died by itself")
