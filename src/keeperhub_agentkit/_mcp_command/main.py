"""The options of ``keeperhub-mcp``, and the server that they describe."""

import contextlib
import logging
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import attrs
import click

from keeperhub_async import AsyncKeeperHub, JournalClient, __version__
from keeperhub_core import Chain, ConfigurationError, KeeperHubError, Limits, Step
from keeperhub_core.formatting import counted, quote_value
from keeperhub_core.parsing import parse_chain

from . import checks

if TYPE_CHECKING:
    from .._registry.factories import Factory
    from .._registry.tool import Tool

log = logging.getLogger("keeperhub.mcp")

_TOKEN_VARIABLE = "KEEPERHUB_MCP_TOKEN"


@attrs.frozen(kw_only=True)
class Options:
    chain: str | None
    limits: str | None
    journal: str | None
    contracts: str | None
    read_only: bool
    sandbox: bool
    elicit: bool
    gemini: bool
    deadline: float | None
    base_url: str | None
    namespace: str | None
    separate_journal: bool
    rpc_url: str | None
    confirmations: int
    require_chain: bool
    paying_account: tuple[str, ...]
    http: bool
    host: str
    port: int
    allow_host: tuple[str, ...]
    allow_origin: tuple[str, ...]


class _SetupError(click.ClickException):
    exit_code = 2


def _at_most_once(_context: click.Context, _option: click.Parameter, paths: Sequence[str]) -> Any:
    if len(paths) > 1:  # click would keep only the last file, and so drop the rules of the others.
        raise click.BadParameter("give it once, with everything in one file.")
    return paths[0] if paths else None


_file_option = partial(click.option, metavar="FILE", multiple=True, callback=_at_most_once)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--chain", metavar="NAME", help="The chain to pay on, such as base-sepolia.")
@_file_option("--limits", help="A TOML file of limits. A mainnet needs one.")
@click.option("--journal", metavar="PATH|URL", help="The record of payments [KEEPERHUB_JOURNAL].")
@_file_option("--contracts", help="A TOML file that declares contract tools.")
@click.option("--read-only", is_flag=True, help="Offer no tool that can pay.")
@click.option("--sandbox", is_flag=True, help="Pay with play money. This needs no account.")
@click.option("--elicit", is_flag=True, help="Let the client's user approve held payments.")
@click.option("--gemini", is_flag=True, help="Publish schemas in the form that Gemini accepts.")
@click.option("--deadline", type=float, metavar="SECONDS", help="The time for a call (45).")
@click.option("--base-url", metavar="URL", help="The KeeperHub service [KEEPERHUB_BASE_URL].")
@click.option("--namespace", metavar="NAME", help="A separate set of tasks in the journal.")
@click.option("--separate-journal", is_flag=True, help="Allow a journal unlike the command line's.")
@click.option(
    "--rpc-url",
    metavar="URL",
    envvar="KEEPERHUB_MCP_RPC_URL",
    help="Your own node for the chain [KEEPERHUB_MCP_RPC_URL].",
)
@click.option("--confirmations", default=1, metavar="N", help="Blocks that the node must show.")
@click.option("--require-chain", is_flag=True, help="Report a payment only if the node shows it.")
@click.option("--paying-account", multiple=True, metavar="ADDRESS", help="A Safe that pays.")
@click.option("--http", is_flag=True, help=f"Serve HTTP. The bearer token is {_TOKEN_VARIABLE}.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="The address for --http.")
@click.option("--port", default=8765, type=click.IntRange(0, 65535), help="The port for --http.")
@click.option("--allow-host", multiple=True, metavar="HOST", help="Accept this Host header too.")
@click.option("--allow-origin", multiple=True, metavar="ORIGIN", help="Accept this Origin header.")
@click.version_option(__version__)
def main(**options: Any) -> None:
    """Serve KeeperHub's payment tools to an MCP client, over stdio or HTTP.

    The API key is read from KEEPERHUB_API_KEY. Messages go to standard error.
    """
    logging.basicConfig(format="keeperhub-mcp: %(message)s")
    log.setLevel(logging.INFO)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            anyio.run(_serve, Options(**options))
    except KeeperHubError as error:
        raise _SetupError(str(error)) from None


async def _serve(options: Options) -> None:
    from ..mcp import _serving, mcp_server  # This raises an error that names a missing extra.

    if options.chain is None and not options.sandbox:
        raise ConfigurationError("Pass --chain, such as base-sepolia, or try it with --sandbox.")
    chain = parse_chain(options.chain or "base-sepolia")
    limits = None if options.limits is None else Limits.from_file(options.limits)
    token = os.environ.get(_TOKEN_VARIABLE, "").strip()
    if options.http and not token:
        raise ConfigurationError(
            f"--http needs a bearer token. Set {_TOKEN_VARIABLE} to a random secret, such as the "
            "output of `openssl rand -hex 32`."
        )

    def log_held_payment(step: Step) -> None:
        if step.kind == "approval_requested":
            task_id, command = quote_value(step.task_id), _approvals_command(hub.journal)
            log.info("Task %s is waiting for approval. To review it, run: %s", task_id, command)

    with _service_settings(options) as settings:
        async with AsyncKeeperHub(
            **settings,
            namespace=options.namespace,
            limits=limits,
            on_step=log_held_payment,
            rpc_urls={chain: options.rpc_url} if options.rpc_url else None,
            confirmations=options.confirmations,
            require_chain=options.require_chain,
            paying_accounts=options.paying_account,
        ) as hub:
            tools = _build_tools(options, hub, chain)
            server = mcp_server(tools, elicit=options.elicit, gemini=options.gemini)
            # Reading the journal now also stops the server at once if the journal cannot be used.
            unresolved, _ = hub.journal.to_settle()
            if not (options.sandbox or options.separate_journal):
                checks.require_shared_journal(hub.journal)
            _log_start(hub.journal, chain, len(tools), len(unresolved))
            if options.http:
                await _serving.serve_http(
                    server,
                    host=options.host,
                    port=options.port,
                    token=token,
                    extra_hosts=options.allow_host,
                    origins=options.allow_origin,
                )
            else:
                await _serving.serve_stdio(server)


@contextlib.contextmanager
def _service_settings(options: Options) -> Iterator[dict[str, Any]]:
    """Yield the client's settings for the real service, or for a sandbox that runs meanwhile."""
    if not options.sandbox:
        checks.require_explicit_journal(options.journal)
        yield {"base_url": options.base_url, "journal": options.journal}
        return
    if options.base_url or options.rpc_url:
        raise ConfigurationError("--sandbox cannot be combined with --base-url or --rpc-url.")
    from keeperhub_async.testing import Sandbox

    # The sandbox forgets its payments when it stops, so by default its journal is deleted too.
    with Sandbox() as sandbox, tempfile.TemporaryDirectory(prefix="keeperhub-mcp-") as folder:
        log.info("This is the sandbox. No real money moves.")
        journal = options.journal or os.path.join(folder, "journal.db")
        yield {"base_url": sandbox.url, "api_key": sandbox.api_key, "journal": journal}


def _build_tools(options: Options, hub: AsyncKeeperHub, chain: Chain) -> "list[Tool]":
    from .. import ToolContext, build_tools, contract_tools_from_file, keeperhub_tools
    from .._tools.reports import REPORT_TOOLS

    shared: dict[str, Any] = {"client": hub, "deadline": options.deadline}
    factories: list[Factory] = [
        keeperhub_tools(include=REPORT_TOOLS, transfer=not options.read_only, **shared)
    ]
    if options.contracts is not None:
        # A read-only server builds the call tools too, with limits under which they send nothing.
        limits = Limits(chains=[]) if options.read_only else None
        factories.append(contract_tools_from_file(options.contracts, limits=limits, **shared))
    tools = build_tools(ToolContext(chain=chain), factories).values()
    return [tool for tool in tools if tool.read_only or not options.read_only]


def _log_start(journal: JournalClient, chain: Chain, tools: int, unresolved: int) -> None:
    log.info("Serving %s on %s.", counted(tools, "tool"), chain.name)
    log.info("To review held payments, run: %s", _approvals_command(journal))
    if unresolved:
        log.warning(
            "The journal has %s. Settle them with `keeperhub reconcile` or `keeperhub resume`.",
            counted(unresolved, "unresolved task"),
        )


def _approvals_command(journal: JournalClient) -> str:
    """Return the command that opens the same tasks as this server, whatever the environment is."""
    words = ["keeperhub", "approvals", "--journal", journal.name, "--base-url", journal.base_url]
    return shlex.join(words + (["--namespace", journal.namespace] if journal.namespace else []))
