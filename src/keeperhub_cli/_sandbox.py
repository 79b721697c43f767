"""The ``sandbox`` command, which serves a model of KeeperHub on loopback."""

import contextlib
import os
import shlex
import tempfile
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from keeperhub_core import ConfigurationError
from keeperhub_core.formatting import counted, format_amount, quote_value
from keeperhub_core.parsing import NATIVE, USDC, find_chain

from ._invocation import Invocation, json_option
from ._outcomes import Exit

if TYPE_CHECKING:
    from keeperhub_async.testing import Payment


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The default is any free port.",
)
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="NAME",
    help="Make one send go wrong, for example with reply_lost. Repeat it for later sends.",
)
@json_option
@click.pass_obj
def sandbox(invocation: Invocation, port: int, faults: Sequence[str]) -> Exit:
    """Serve a local model of KeeperHub, with play money.

    It listens on this machine only, until Ctrl-C, and prints the settings that point other
    commands and programs at it.
    """
    # The sandbox is slow to import, and the commands that pay do not need it.
    from keeperhub_async.testing import Fault, Sandbox

    terminal, server = invocation.terminal, Sandbox(port=port)
    for name in faults:
        try:
            server.inject(Fault(name.lower().replace("-", "_")))
        except ValueError:
            message = f"--fault: {quote_value(name)} is not a fault; use one of {', '.join(Fault)}"
            raise ConfigurationError(message) from None
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(server)
        except OSError as error:
            why = os.strerror(error.errno or 0)
            raise ConfigurationError(f"--port: {port} cannot be used ({why}).") from None
        # The sandbox forgets its payments when it stops, so its journal is deleted then too.
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="keeperhub-sandbox-", ignore_cleanup_errors=True)
        )
        settings = {
            "base_url": server.url,
            "api_key": server.api_key,
            "journal": os.path.join(folder, "journal.db"),
        }
        seen = 0
        with contextlib.suppress(KeyboardInterrupt):
            _print_settings(invocation, settings)
            while True:
                for payment in server.payments[seen:]:
                    seen += 1
                    terminal.err.prose(
                        _describe_payment(payment), "good", label=f"Payment {seen}: "
                    )
                time.sleep(0.2)
        terminal.err.line()
        terminal.err.line(f"The sandbox made {counted(len(server.payments), 'payment')}.")
    return Exit.SUCCEEDED


def _print_settings(invocation: Invocation, settings: dict[str, str]) -> None:
    out, err = invocation.terminal.out, invocation.terminal.err
    err.prose("The sandbox is running. Paste this into another terminal:")
    err.line()
    for name, value in settings.items():
        out.line(f"export KEEPERHUB_{name.upper()}={shlex.quote(value)}", "strong")
    # A real node would never find the sandbox's transactions.
    out.line("unset KEEPERHUB_RPC_URLS", "strong")
    invocation.terminal.document(settings)
    err.line()
    err.prose(
        "Its wallet holds 1,000 USDC and 10 of the coin on each chain, under KeeperHub's default "
        "caps and rate limit. Ctrl-C stops it, and throws that journal away."
    )


def _describe_payment(payment: "Payment") -> str:
    chain = find_chain(str(payment.chain_id))
    names = {NATIVE: chain.coin, chain.usdc: USDC} if chain else {}
    asset, place = names.get(payment.token) or payment.token, chain.name if chain else "its chain"
    return f"{format_amount(payment.amount)} {asset} to {payment.recipient} on {place}"
