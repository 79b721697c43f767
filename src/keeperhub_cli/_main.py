"""The entry point: it runs one command, and turns every way of ending into an exit code."""

import contextlib
import os
import shlex
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence

import click

from keeperhub_async import __version__

from ._approvals import approvals, approve, reject, withdraw
from ._audit import audit
from ._balances import balances
from ._call import call, read
from ._console import console, invite, people, revoke
from ._controls import budget, copy, health, migrate, pause, unpause
from ._demo import demo
from ._doctor import doctor
from ._errors import report_error
from ._export import export
from ._invocation import Invocation
from ._limits import limits
from ._payout import payout
from ._queue import cancel, worker
from ._sandbox import sandbox
from ._selftest import selftest
from ._settling import reconcile, resolve, resume
from ._tasks import list_tasks, show
from ._terminal import Terminal
from ._transfer import status, transfer

_COMMANDS = (
    *(demo, sandbox, doctor, selftest, balances, transfer, payout, call, read, worker, cancel),
    *(status, list_tasks, show, health, export, audit, reconcile, resume, resolve),
    *(approvals, approve, reject, withdraw, pause, unpause, limits, budget, migrate, copy),
    *(console, invite, people, revoke),
)
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_REPEATED_SIGNAL_SECONDS = 3.0


class _OrderedGroup(click.Group):
    """Lists the commands in the order in which a new user meets them."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_OrderedGroup,
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 succeeded, 1 failed, 2 bad usage or input, 3 unknown. After 3 the money "
    "may have moved: keep the task id, and run the command that is printed.",
)
@click.version_option(__version__, message="keeperhub-sdk %(version)s")
def keeperhub() -> None:
    """Onchain payments through KeeperHub that never pay twice.

    \b
    New here? Try "keeperhub demo", which needs no account.
    To pay, set KEEPERHUB_API_KEY and run "keeperhub doctor".
    """


def _program_name() -> str:
    """Return the words that start this program again, even if it is not on the PATH."""
    if os.path.basename(sys.argv[0]) == "__main__.py":
        return shlex.join([sys.executable, "-m", "keeperhub_async"])
    return "keeperhub" if shutil.which("keeperhub") == sys.argv[0] else shlex.quote(sys.argv[0])


@contextlib.contextmanager
def _interrupt_on_stop_signals() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that the command still reports what it did."""
    ignore_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal ignore_until
        # A double press, or a wrapper that forwards the signal, must not cut the report short.
        if time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + _REPEATED_SIGNAL_SECONDS
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in signal.Signals if in_main_thread else ():
            if number.name in _STOP_SIGNALS and signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    # --json is noticed before parsing, so that a usage error is reported as JSON too.
    terminal = Terminal(json="--json" in words)
    invocation = Invocation(terminal, _program_name() if arguments is None else "keeperhub")
    with _interrupt_on_stop_signals():
        # click's own main() is avoided, because it exits with 1 on Ctrl-C and on a closed pipe.
        try:
            with keeperhub.make_context("keeperhub", words, obj=invocation) as context:
                return int(keeperhub.invoke(context))
        except click.exceptions.Exit as end:
            return end.exit_code
        except BaseException as error:
            return report_error(invocation, error)
