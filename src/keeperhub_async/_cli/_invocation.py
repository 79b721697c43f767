"""One run's settings: the options that give them, and the client and commands made from them."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import attrs
import click

from keeperhub_core import Chain, ConfigurationError, Policy, Step
from keeperhub_core.parsing import find_chain

from .._client.endpoints import DEFAULT_BASE_URL, parse_base_url
from .._client.journal_client import JournalClient
from .._client.sync_client import KeeperHub
from .._journals.sqlite import SQLiteJournal
from ._terminal import Terminal

F = TypeVar("F", bound=Callable[..., Any])

_DATABASE = ("postgresql://", "postgres://")


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def _without_password(url: str) -> str:
    address, _, query = re.sub(r"(://[^:@/]*):[^@]*@", r"\1@", url).partition("?")
    # A name can be percent-encoded, so only those known to be harmless are kept.
    kept = re.findall(r"(?:^|&)((?:host|hostaddr|port|dbname|user|options|sslmode)=[^&]*)", query)
    return f"{address}?{'&'.join(kept)}" if kept else address


@attrs.define
class Invocation:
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
    way_back: str | None = None
    """Set once a send may be open: the command that takes the work up again."""

    @property
    def nodes(self) -> dict[Chain, str]:
        """The environment's, then the flags'. A mistake is not quoted: it may hold the URL."""
        nodes = {}
        listed = re.split(r"\s+|,(?=\s|[\w-]+=http|$)", os.environ.get("KEEPERHUB_RPC_URLS", ""))
        for entry in (*filter(None, listed), *self.rpc_url):
            name, _, url = entry.partition("=")
            if not (chain := find_chain(name)) or not url:
                raise ConfigurationError(
                    "--rpc-url and KEEPERHUB_RPC_URLS take CHAIN=URL, where CHAIN is a supported "
                    "chain's name or id, such as base-sepolia"
                )
            nodes[chain] = url
        return nodes

    def hub(self, on_step: Callable[[Step], object] | None = None) -> KeeperHub:
        def hear(step: Step) -> None:
            if step.kind == "waiting":
                self.terminal.waiting(step.message)
            if step.kind == "journal_failed":
                self.terminal.err.prose(step.message, "warning", label="Warning: ")
            elif on_step:
                on_step(step)

        return KeeperHub(
            base_url=self.base_url,
            journal=self.journal,
            namespace=self.namespace,
            policy=Policy(deadline=self.deadline),
            on_step=hear,
            rpc_urls=self.nodes,
            confirmations=self.confirmations,
            require_chain=self.require_chain,
            paying_accounts=self.paying_account,
        )

    @contextlib.contextmanager
    def journal_client(self) -> Iterator[JournalClient]:
        """The journal alone, which needs no API key."""
        journal_client = JournalClient(self.journal, parse_base_url(self.base_url), self.namespace)
        with contextlib.closing(journal_client):
            yield journal_client

    @property
    def journal_name(self) -> str:
        with self.journal_client() as journal_client:
            if isinstance(journal_client.journal, SQLiteJournal):
                return journal_client.journal.path
        return _without_password(self._journal_setting)

    @property
    def _journal_setting(self) -> str:
        return self.journal or os.environ.get("KEEPERHUB_JOURNAL", "").strip()

    def command(self, *words: str, about: Sequence[str] = (), online: bool = True) -> str:
        """A command that reaches the same tasks from any shell, and holds no secret."""
        rest, setting = [], self._journal_setting
        if setting.startswith(_DATABASE) and self.journal is None:
            rest += ["--journal", '"$KEEPERHUB_JOURNAL"']
        elif setting:
            rest += ["--journal", _quoted(self.journal_name)]
        if (base_url := parse_base_url(self.base_url)) != DEFAULT_BASE_URL:
            rest += ["--base-url", _quoted(base_url)]
        if self.namespace:
            rest += ["--namespace", _quoted(self.namespace)]
        if online:
            rest += ["--confirmations", str(self.confirmations)] * (self.confirmations > 1)
            rest += ["--require-chain"] * self.require_chain
            rest += [f"--paying-account {_quoted(each)}" for each in self.paying_account]
        if any(argument.startswith("-") for argument in about):
            rest += ["--", *map(_quoted, about)]
        else:
            words = (words[0], *about, *words[1:])
        return " ".join([self.program, *map(_quoted, words), *rest])

    @property
    def left_out(self) -> str | None:
        """What ``command`` has kept back, for a person to put in again."""
        journal = self.journal or ""
        secrets = ["your --rpc-url"] * bool(self.rpc_url)
        if journal.startswith(_DATABASE) and _without_password(journal) != journal:
            secrets.append("the rest of the journal's URL")
        return f"Secrets are not printed: add {' and '.join(secrets)}." if secrets else None


def _keep(context: click.Context, option: click.Parameter, value: object) -> None:
    invocation: Invocation = context.obj
    if option.name == "json":
        invocation.terminal.json = bool(value)
    elif option.name and value is not None:
        setattr(invocation, option.name, value)


def _settings(*options: tuple[str, dict[str, Any]]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name, details in reversed(options):
            function = click.option(name, expose_value=False, callback=_keep, **details)(function)
        return function

    return decorate


def _option(name: str, metavar: str | None, help: str, **more: Any) -> tuple[str, dict[str, Any]]:
    return name, {"metavar": metavar, "help": help, "is_flag": metavar is None or None, **more}


_JSON = _option("--json", None, "Print one JSON document, for scripts.")
_JOURNAL = (
    _option("--journal", "PATH|URL", "The record of what was paid [KEEPERHUB_JOURNAL]."),
    _option("--base-url", "URL", "The KeeperHub service [KEEPERHUB_BASE_URL]."),
    _option("--namespace", "NAME", "A separate set of tasks in the journal."),
)
_DEADLINE = _option("--deadline", "SECONDS", "The time for each task; 120 by default.", type=float)
_NODES = _option(
    "--rpc-url", "CHAIN=URL", "Your own node; repeatable [KEEPERHUB_RPC_URLS].", multiple=True
)
_VERIFICATION = (
    _option("--confirmations", "N", "Blocks that the node must show; 1 by default.", type=int),
    _option("--require-chain", None, "Never take KeeperHub's word without the node's."),
    _option("--paying-account", "ADDRESS", "A Safe that pays for you; repeatable.", multiple=True),
)

json_option = _settings(_JSON)
journal_options = _settings(_JSON, *_JOURNAL)
connection_options = _settings(_JSON, _DEADLINE, *_JOURNAL, _NODES)
client_options = _settings(_JSON, _DEADLINE, *_JOURNAL, _NODES, *_VERIFICATION)
