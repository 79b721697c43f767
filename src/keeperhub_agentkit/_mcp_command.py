"""The ``keeperhub-mcp`` command. It imports without the extra, so that it can name the extra."""

import contextlib
import logging
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import attrs
import click

from keeperhub_async import AsyncKeeperHub, JournalClient, __version__, server_journal
from keeperhub_async.payouts import AsyncPayout
from keeperhub_core import Chain, ConfigurationError, KeeperHubError, Limits, Step, Transfer
from keeperhub_core._shared import POSTGRES_SCHEMES, counted, parse_chain, printable, quote_value

if TYPE_CHECKING:
    from ._registry.factories import Factory
    from ._registry.tool import Tool

log = logging.getLogger("keeperhub.mcp")

_TOKEN_VARIABLE = "KEEPERHUB_MCP_TOKEN"
_SEPARATE_JOURNALS = "If the two never share work, pass --separate-journal."


@attrs.frozen(kw_only=True)
class Options:
    chain: str | None
    limits: str | None
    journal: str | None
    contracts: str | None
    payables: str | None
    batch: str | None
    token: str | None
    column: tuple[str, ...]
    ignore_column: tuple[str, ...]
    allow: tuple[str, ...]
    no_transfer: bool
    read_only: bool
    sandbox: bool
    elicit: bool
    queue_held: bool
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
@_file_option("--limits", help="A TOML file of limits. A mainnet needs these or stored ones.")
@click.option("--journal", metavar="PATH|URL", help="The record of payments [KEEPERHUB_JOURNAL].")
@_file_option("--contracts", help="A TOML file that declares contract tools.")
@_file_option("--payables", help="A payout file. The model can pay its rows and nothing else.")
@click.option("--batch", metavar="NAME", help="The payout's name. A row is paid once under it.")
@click.option("--token", metavar="TOKEN", help="The token, if the payout file names none.")
@click.option("--column", multiple=True, metavar="FIELD=HEADER", help="Read this column.")
@click.option("--ignore-column", multiple=True, metavar="HEADER", help="Do not read this column.")
@click.option("--allow", multiple=True, metavar="KIND", help="Accept this doubt about the file.")
@click.option("--no-transfer", is_flag=True, help="Offer contract tools, and no transfer tool.")
@click.option("--read-only", is_flag=True, help="Offer no tool that can pay.")
@click.option("--sandbox", is_flag=True, help="Pay with play money. This needs no account.")
@click.option("--elicit", is_flag=True, help="Let the client's user approve held payments.")
@click.option("--queue-held", is_flag=True, help="Let a worker pay held payments once approved.")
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
        raise _SetupError("\n".join(map(printable, str(error).split("\n")))) from None


async def _serve(options: Options) -> None:
    from .mcp import _serving, mcp_server  # This raises an error that names a missing extra.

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
            tools = _build_tools(options, hub, chain, await _read_payables(options, hub, chain))
            _require_allowed(tools)
            server = mcp_server(tools, elicit=options.elicit, gemini=options.gemini)
            # Reading the journal now also stops the server at once if the journal cannot be used.
            unresolved, _ = hub.journal.to_settle()
            if not (options.sandbox or options.separate_journal):
                _require_shared_journal(hub.journal)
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
        _require_explicit_journal(options.journal)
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


async def _read_payables(
    options: Options, hub: AsyncKeeperHub, chain: Chain
) -> list[Transfer] | None:
    """Read the payout file with the checks of ``keeperhub payout --strict``."""
    if (options.payables is None) != (options.batch is None):
        raise ConfigurationError("--payables and --batch go together. Pass both.")
    if options.payables is None or options.batch is None:
        return None
    try:
        data = Path(options.payables).expanduser().read_bytes()
    except OSError as error:
        raise ConfigurationError(f"{options.payables} cannot be read: {error.strerror}") from None
    choices = [choice.partition("=") for choice in options.column]
    payout = await AsyncPayout.prepare(
        hub,
        data,
        batch=options.batch,
        chain=chain,
        token=options.token,
        columns={field.strip().lower(): header.strip() for field, _, header in choices},
        ignore_columns=options.ignore_column,
        allow=options.allow,
    )
    payout.plan.refuse_warnings(options.allow)  # Nobody is there to read them.
    return [planned.row.transfer for planned in payout.plan.rows]


def _build_tools(
    options: Options, hub: AsyncKeeperHub, chain: Chain, payables: list[Transfer] | None
) -> "list[Tool]":
    from . import ToolContext, build_tools, contract_tools_from_file, keeperhub_tools
    from ._tools.reports import REPORT_TOOLS

    shared: dict[str, Any] = {"client": hub, "deadline": options.deadline}
    has_transfer_tool = payables is None and not options.no_transfer
    factories: list[Factory] = [
        keeperhub_tools(
            payables=None if payables is None else lambda: payables,
            include=[name for name in REPORT_TOOLS if has_transfer_tool or name != "preview"],
            transfer=not options.read_only and (has_transfer_tool or payables is not None),
            queue_held=options.queue_held,
            **shared,
        )
    ]
    if options.contracts is not None:
        # A read-only server builds the call tools too, with limits under which they send nothing.
        limits = Limits(chains=[]) if options.read_only else None
        factories.append(
            contract_tools_from_file(
                options.contracts, limits=limits, queue_held=options.queue_held, **shared
            )
        )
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


# The set-ups that the command refuses to start with


def _require_allowed(tools: "list[Tool]") -> None:
    """Refuse a tool whose every call would fail, which only the model would otherwise see."""
    for tool in tools:
        if tool.approvals and tool.approvals.forbidden:
            raise ConfigurationError(
                f"The limits forbid the tool {tool.name}. Remove the tool, or change the limits "
                f"file as follows. A [[calls]] table goes at its end.\n\n{tool.approvals.forbidden}"
            )


def _require_explicit_journal(journal: str | None) -> None:
    """Refuse a journal whose location depends on how the MCP client starts the server.

    MCP clients drop most environment variables and choose the working directory, so a default or
    a relative path could silently differ from the one that the command line uses.
    """
    setting = journal or os.environ.get("KEEPERHUB_JOURNAL", "").strip()
    path = os.path.expanduser(setting.removeprefix("sqlite:///"))
    if not (os.path.isabs(path) or setting.startswith(POSTGRES_SCHEMES)):
        raise ConfigurationError(
            "Pass --journal, or set KEEPERHUB_JOURNAL, with an absolute path or a postgresql:// "
            "URL, without quotes. It must be the journal that your `keeperhub` commands use, which "
            "`keeperhub doctor` shows. There is no default, because MCP clients change the "
            "environment and the working directory."
        )


def _require_shared_journal(journal: JournalClient) -> None:
    """Refuse a journal unlike that of the command line or of another server, and note this one."""
    with JournalClient(base_url=journal.base_url, namespace=journal.namespace) as usual:
        exists = usual.path is None or os.path.exists(usual.path)
        differs = server_journal.location(usual) != server_journal.location(journal)
        if exists and differs and usual.list(limit=1):
            raise ConfigurationError(
                f"The `keeperhub` command has tasks in {usual.name}, but --journal is "
                f"{journal.name}. Work paid through one journal can be paid again through the "
                f"other, so use the same one. {_SEPARATE_JOURNALS}"
            )
    try:
        server_journal.check(journal)
    except ConfigurationError as error:
        raise ConfigurationError(f"{error} {_SEPARATE_JOURNALS}") from None
    try:
        server_journal.record(journal)
    except OSError as error:  # A container often has no home folder that it can write to.
        log.warning("The `keeperhub` command will not know which journal to use: %s", error)
