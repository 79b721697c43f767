"""Ways to run a command: in this process, at a pretended terminal, or as a child."""

import contextlib
import io
import json
import shlex
import signal
import subprocess
import sys
import time
from typing import NamedTuple
from unittest import mock

from keeperhub_async.testing import Fault
from tests.support import PAYEE

PAY = f"transfer --task-id inv-1 --chain base-sepolia --to {PAYEE} --amount 1.5 --token USDC"


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def run(main, line, *more, typed=None):
    """With ``typed``, a person sits at an 80-column terminal and types that."""
    stream = io.StringIO if typed is None else Terminal
    out, err = stream(), stream()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("sys.stdin", stream(typed or "")),
        mock.patch.dict("os.environ", COLUMNS="80", NO_COLOR="1"),
    ):
        code = main([*shlex.split(line.removeprefix("keeperhub ")), *more])
    return Ended(code, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def child(line, **options):
    command = [sys.executable, "-m", "keeperhub_async", *shlex.split(line)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A background job ignores Ctrl-C, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, text=True, **pipes | options)
    signal.signal(signal.SIGINT, before)
    with process:
        try:
            yield process
        finally:
            process.kill()


def ended(process):
    out, err = process.communicate()
    return Ended(process.returncode, out, err)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, ended(process)
        time.sleep(0.005)


def leave_unanswered(cli, sandbox, line=PAY, fault=Fault.REPLY_LOST):
    """The send is lost and its repeats are refused, which ends the call with the send open."""
    sandbox.inject(fault)
    sandbox.inject(Fault.BLOCKED, times=None)
    result = cli(line, "--json")
    sandbox.clear_faults()
    assert result.code == 3
    return result
