"""The ``sandbox`` command, which serves a model of KeeperHub on loopback."""

import contextlib
import http.client
import json
import os
import shlex
import tempfile
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from keeperhub_core import ConfigurationError
from keeperhub_core._shared import (
    NATIVE,
    USDC,
    counted,
    find_chain,
    format_amount,
    parse_duration,
    quote_value,
)

from ._invocation import Invocation, json_option
from ._outcomes import Exit, format_time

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
@click.option(
    "--node",
    "chains",
    multiple=True,
    is_flag=False,
    flag_value="base-sepolia",
    metavar="[CHAIN]",
    help="Also serve a node for this chain, by default base-sepolia. Repeatable.",
)
@click.option(
    "--advance",
    metavar="TIME",
    help="Start no sandbox, but move the clock of the one at KEEPERHUB_BASE_URL, as in 3h or 1d.",
)
@json_option
@click.pass_obj
def sandbox(
    invocation: Invocation,
    port: int,
    faults: Sequence[str],
    chains: Sequence[str],
    advance: str | None,
) -> Exit:
    """Serve a local model of KeeperHub, with play money.

    It listens on this machine only, until Ctrl-C, and prints the settings that point other
    commands and programs at it.
    """
    if advance is not None:
        if port or faults or chains:
            raise click.UsageError("--advance goes alone, since it starts no sandbox.")
        return _advance(invocation, parse_duration("--advance", advance))
    if unknown := [name for name in chains if not find_chain(name)]:
        raise ConfigurationError(f"--node: {quote_value(unknown[0])} is not a supported chain.")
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
        if nodes := [chain for name in chains if (chain := find_chain(name))]:
            settings["rpc_urls"] = ",".join(f"{c.name}={server.rpc_url(c.id)}" for c in nodes)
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


def _advance(invocation: Invocation, seconds: float) -> Exit:
    body = json.dumps({"seconds": seconds})
    try:
        url = urlsplit(os.environ.get("KEEPERHUB_BASE_URL", "").strip())
        if (url.scheme, url.hostname) != ("http", "127.0.0.1"):
            raise ValueError("a sandbox listens on this machine only")
        connection = http.client.HTTPConnection("127.0.0.1", url.port, timeout=10)
        with contextlib.closing(connection):
            connection.request("POST", "/sandbox/advance", body)
            now = datetime.fromtimestamp(json.load(connection.getresponse())["now"], UTC)
    except (OSError, ValueError, LookupError, TypeError, http.client.HTTPException):
        raise ConfigurationError(
            "--advance: no sandbox answers at KEEPERHUB_BASE_URL. Start one in another terminal, "
            "and paste its settings into this one."
        ) from None
    invocation.terminal.out.line(f"The sandbox's clock now reads {format_time(now)}.")
    invocation.terminal.document({"now": now.isoformat()})
    return Exit.SUCCEEDED


def _print_settings(invocation: Invocation, settings: dict[str, str]) -> None:
    out, err = invocation.terminal.out, invocation.terminal.err
    err.prose("The sandbox is running. Paste this into another terminal:")
    err.line()
    for name, value in settings.items():
        out.line(f"export KEEPERHUB_{name.upper()}={shlex.quote(value)}", "strong")
    if "rpc_urls" not in settings:  # A real node would never find the sandbox's transactions.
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
