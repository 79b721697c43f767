"""The options that the commands share, and the clients and follow-up commands built from them."""

import getpass
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
import click

from keeperhub_async import DEFAULT_BASE_URL, JournalClient, KeeperHub, server_journal
from keeperhub_core import Chain, ConfigurationError, Limits, Policy, Step
from keeperhub_core._shared import POSTGRES_SCHEMES, check_unquoted, parse_node_urls, redact_url

from ._terminal import Terminal, escape_padding

F = TypeVar("F", bound=Callable[..., Any])

_COMMANDS_THAT_PAY = ("transfer", "call", "payout")
_COMMANDS_WITH_LIMITS = (*_COMMANDS_THAT_PAY, "resume", "budget")


def _shell_quote(word: str) -> str:
    """Quote a word for a shell, in escapes if it has control characters or padding."""
    if word.isprintable() and escape_padding(word) == word:
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


@attrs.define
class Invocation:
    """The state of one run. click stores each shared option in the field of the same name."""

    terminal: Terminal
    program: str
    journal: str | None = None
    base_url: str | None = None
    namespace: str | None = None
    deadline: float = Policy().deadline
    rpc_url: tuple[str, ...] = attrs.field(default=(), repr=False)
    confirmations: int = 1
    require_chain: bool = False
    paying_account: tuple[str, ...] = ()
    limits: Limits | None = None
    limits_path: str | None = None
    recovery_command: str | None = None
    """The command that continues the work. It is set as soon as money may have moved."""
    _has_warned_of_journal: bool = False

    @property
    def nodes(self) -> dict[Chain, str]:
        """The URL of each chain's node. A flag overrides the environment for its chain."""
        variable = os.environ.get("KEEPERHUB_RPC_URLS", "")
        check_unquoted("KEEPERHUB_RPC_URLS", variable)
        return parse_node_urls(variable, self.rpc_url)

    def hub(self, on_step: Callable[[Step], object] | None = None) -> KeeperHub:
        """Open a client with these settings."""

        def show_progress(step: Step) -> None:
            if step.kind == "waiting":
                self.terminal.waiting(step.message)
            if step.kind == "journal_failed":
                self.terminal.err.prose(step.message, "warning", label="Warning: ")
            elif on_step:
                on_step(step)

        self._check_journal()
        return KeeperHub(
            base_url=self.base_url,
            journal=self.journal,
            namespace=self.namespace,
            policy=Policy(deadline=self.deadline),
            limits=self.limits,
            on_step=show_progress,
            rpc_urls=self.nodes,
            confirmations=self.confirmations,
            require_chain=self.require_chain,
            paying_accounts=self.paying_account,
        )

    def journal_client(self) -> JournalClient:
        """Open the journal alone, which needs no API key. It connects on first use."""
        self._check_journal()
        return self._unchecked_journal()

    def _unchecked_journal(self) -> JournalClient:
        return JournalClient(self.journal, self.base_url, self.namespace)

    def _check_journal(self) -> None:
        """Refuse the default journal if the MCP server has another. A chosen one gets a warning."""
        with self._unchecked_journal() as journal:
            try:
                server_journal.check(journal)
            except ConfigurationError as error:
                if not (self.journal or os.environ.get("KEEPERHUB_JOURNAL", "").strip()):
                    raise
                if not self._has_warned_of_journal:
                    self.terminal.err.prose(str(error), "warning", label="Warning: ")
                self._has_warned_of_journal = True

    def command(self, *words: str, about: Sequence[str] = (), online: bool = True) -> str:
        """Write a command that reaches the same tasks, and holds no secret.

        Settings from the environment are left out, unless the command can begin a payment: in a
        shell that lacks them, it would use another journal and could pay again.

        Args:
            words: The command's name and its own options.
            about: Its positional arguments, such as task ids.
            online: Whether it takes the options that verify payments on the chain.
        """
        rest, journal = [], self._unchecked_journal()
        is_explicit = words[0] in _COMMANDS_THAT_PAY
        from_environment = os.environ.get("KEEPERHUB_JOURNAL", "").strip()
        setting = self.journal or (from_environment if is_explicit else "")
        if setting.startswith(POSTGRES_SCHEMES) and self.journal is None:
            rest += ["--journal", '"$KEEPERHUB_JOURNAL"']
        elif setting:
            rest += ["--journal", _shell_quote(journal.path or redact_url(setting))]
        if self.base_url or (is_explicit and journal.base_url != DEFAULT_BASE_URL):
            rest += ["--base-url", _shell_quote(journal.base_url)]
        if self.namespace:
            rest += ["--namespace", _shell_quote(self.namespace)]
        if self.limits_path and words[0] in _COMMANDS_WITH_LIMITS:
            rest += ["--limits", _shell_quote(self.limits_path)]
        if online:
            rest += ["--confirmations", str(self.confirmations)] * (self.confirmations > 1)
            rest += ["--require-chain"] * self.require_chain
            rest += [f"--paying-account {_shell_quote(each)}" for each in self.paying_account]
        if any(argument.startswith("-") for argument in about):
            rest += ["--", *map(_shell_quote, about)]
        else:
            words = (words[0], *about, *words[1:])
        return " ".join([self.program, *map(_shell_quote, words), *rest])

    @property
    def omitted_secrets(self) -> str | None:
        """A reminder of the secrets that ``command`` leaves out, if there are any."""
        journal = self.journal or ""
        secrets = ["your --rpc-url"] * bool(self.rpc_url)
        if journal.startswith(POSTGRES_SCHEMES) and redact_url(journal) != journal:
            secrets.append("the rest of the journal's URL")
        return f"Secrets are not printed: add {' and '.join(secrets)}." if secrets else None


def _store_option(context: click.Context, option: click.Parameter, value: object) -> None:
    invocation: Invocation = context.obj
    if option.name == "json":
        invocation.terminal.json = bool(value)
    elif option.name and value is not None:
        setattr(invocation, option.name, value)


def _load_limits(context: click.Context, _: click.Parameter, paths: Sequence[str]) -> None:
    if len(paths) > 1:  # click would keep only the last file, and so drop the limits of the others.
        raise click.BadParameter("give it once, with all the limits in one file.")
    invocation: Invocation = context.obj
    for path in paths:
        invocation.limits = Limits.from_file(path)
        invocation.limits_path = str(Path(path).expanduser().absolute())


def _settings(*options: tuple[str, dict[str, Any]]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name, details in reversed(options):
            function = click.option(name, expose_value=False, callback=_store_option, **details)(
                function
            )
        return function

    return decorate


def _option(name: str, metavar: str | None, help: str, **more: Any) -> tuple[str, dict[str, Any]]:
    return name, {"metavar": metavar, "help": help, "is_flag": metavar is None or None, **more}


_JSON = _option("--json", None, "Print one JSON document, for scripts.")
_JOURNAL = (
    _option("--journal", "PATH|URL", "Where payments are recorded [KEEPERHUB_JOURNAL]."),
    _option("--base-url", "URL", "The KeeperHub service [KEEPERHUB_BASE_URL]."),
    _option("--namespace", "NAME", "A separate set of tasks in the journal."),
)
_DEADLINE = _option("--deadline", "SECONDS", "The time for each task; 120 by default.", type=float)
_NODES = _option(
    "--rpc-url", "CHAIN=URL", "Your own node; repeatable [KEEPERHUB_RPC_URLS].", multiple=True
)
_VERIFICATION = (
    _option("--confirmations", "N", "Blocks that the node must show; 1 by default.", type=int),
    _option("--require-chain", None, "Report no verdict until the node confirms it."),
    _option("--paying-account", "ADDRESS", "A Safe that pays for you; repeatable.", multiple=True),
)


def has_api_key() -> bool:
    return any(os.environ.get(name, "").strip() for name in ("KEEPERHUB_API_KEY", "KH_API_KEY"))


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user id often has no name.
        return None


by_option = click.option(
    "--by", metavar="NAME", default=_login_name, help="Who decides; your login name by default."
)
limits_option = click.option(
    "--limits",
    metavar="FILE",
    multiple=True,
    expose_value=False,
    callback=_load_limits,
    help="A TOML file of budgets, allow-lists and approval rules.",
)
wait_for_approval_option = click.option(
    "--wait-for-approval",
    is_flag=True,
    help="Wait for a held payment's decision, for up to --deadline.",
)
json_option = _settings(_JSON)
journal_options = _settings(_JSON, *_JOURNAL)
connection_options = _settings(_JSON, _DEADLINE, *_JOURNAL, _NODES)
client_options = _settings(_JSON, _DEADLINE, *_JOURNAL, _NODES, *_VERIFICATION)
