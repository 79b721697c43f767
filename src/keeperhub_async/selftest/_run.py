"""Runs the self-test, and saves and replays its report."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import attrs

from keeperhub_core import Chain, ConfigurationError, JournalError, Limits
from keeperhub_core._shared import (
    as_execution_id,
    check_seconds,
    parse_address,
    parse_chain,
    parse_token_name,
)

from .._client.endpoints import Endpoints
from .._client.journal_client import JournalClient
from .._client.sync_client import KeeperHub
from .._journals.location import JournalSetting
from .._output_files import OutputKind
from .._version import __version__
from ._checks import NOT_CHECKED, CheckResult, run_checks
from ._connection import Exchange, LiveConnection, ReplayConnection
from ._limits import Permissions
from ._plan import Plan, make_plan
from ._probe import CALL, Probe
from ._redaction import Redactor, private_parts

log = logging.getLogger("keeperhub")

_REPORT_FORMAT = 1
_REPORT_FILE = OutputKind("a report", (b'{\n "format"',))
_PLANNING_SECONDS = 60
_QUOTED_REPLY = re.compile(r" \(.*\)", re.DOTALL)


@attrs.frozen
class Report:
    """The results of a self-test, and the exchanges that they rest on."""

    plan: Plan
    checks: tuple[CheckResult, ...]
    _exchanges: tuple[Exchange, ...] = attrs.field(repr=False)
    _private_words: frozenset[str] = attrs.field(default=frozenset(), repr=False)

    @property
    def passed(self) -> bool:
        """Whether every check that protects money passed. One that could not run did not."""
        return all(check.status == "passed" for check in self.checks if check.protects_money)

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON types, without the exchanges."""
        return {
            "passed": self.passed,
            "chain": self.plan.chain_name,
            "checks": [attrs.asdict(check) for check in self.checks],
            "not_checked": list(NOT_CHECKED),
        }

    def redacted(self) -> dict[str, Any]:
        """Return the results and the exchanges as JSON types, for a bug report or ``replay``.

        API keys, emails, names, URLs, addresses and transaction hashes are replaced.
        """
        redactor = Redactor(self._exchanges, self.plan.chain_id, self._private_words)
        plan = {
            name: redactor.addresses(value) if isinstance(value, str) else value
            for name, value in attrs.asdict(self.plan).items()
        }
        plan["problem"] = self.plan.problem and _QUOTED_REPLY.sub("", self.plan.problem)
        exchanges = [redactor.exchange(exchange) for exchange in self._exchanges]
        # A message quotes a shortened reply, in which half of a name could not be recognised. So
        # the messages are made again, from the replies that have been redacted.
        replayed = replay({"format": _REPORT_FORMAT, "plan": plan, "exchanges": exchanges})
        checks = tuple(
            attrs.evolve(check, message=again.message if again.status == check.status else "")
            for check, again in zip(self.checks, replayed.checks, strict=True)
        )
        return {
            "format": _REPORT_FORMAT,
            "sdk_version": __version__,
            **attrs.evolve(self, checks=checks).to_dict(),
            "plan": plan,
            "exchanges": exchanges,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write ``redacted()`` as JSON, to a new private file or over an earlier report.

        Raises:
            OSError: The file cannot be written, or is not a report.
        """
        with _REPORT_FILE.writing(Path(path)) as stream:
            stream.write(json.dumps(self.redacted(), indent=1) + "\n")

    @staticmethod
    def check_path(path: str | os.PathLike[str]) -> None:
        """Raise the ``OSError`` that ``save`` would, so that a bad path is found before a run."""
        _REPORT_FILE.check(Path(path))


class SelfTest:
    """Checks a KeeperHub server by sending it dust on a testnet. Use it in a ``with`` block.

    It sends its own requests under fresh idempotency keys. It stores no task, but records its runs
    in the journal as other work, so that they hold no later payment. It obeys the journal's pause
    and stored limits.

    Args:
        chain: A testnet's name or id, or a ``Chain``.
        to: The recipient. By default the paying account pays itself.
        token: ``"native"``, ``"USDC"``, or the address of a token that KeeperHub lists. By
            default it is USDC if the payer has some and the limits allow it, and else the coin.
        api_key: As for ``KeeperHub``; by default it comes from the environment.
        base_url: As for ``KeeperHub``; by default it comes from the environment.
        journal: As for ``KeeperHub``.
        namespace: As for ``KeeperHub``.
        limits: As for ``KeeperHub``.
        rpc_url: An RPC node for the chain, on which the payments are counted.
        deadline: The seconds that ``run`` may take. The checks that are left then could not run.
        cut_after: The seconds after which one send's connection is cut. KeeperHub usually takes
            4 to 8 seconds to answer.

    Raises:
        InvalidTransfer: ``chain``, ``to`` or ``token`` is malformed.
        ConfigurationError: Another argument is malformed, or there is no API key.
    """

    def __init__(
        self,
        chain: str | int | Chain,
        *,
        to: str | None = None,
        token: str | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        journal: JournalSetting = None,
        namespace: str | None = None,
        limits: Limits | None = None,
        rpc_url: str | None = None,
        deadline: float = 300,
        cut_after: float = 1,
    ) -> None:
        self._chain = parse_chain(chain)
        self._to = None if to is None else parse_address(to, "recipient")
        self._token = None if token is None else parse_token_name(token)
        self._deadline = check_seconds("deadline", deadline)
        self._has_node = rpc_url is not None
        endpoints = Endpoints(api_key, base_url, {} if rpc_url is None else {chain: rpc_url})
        self._private_words = private_parts([endpoints.base_url, *endpoints.nodes.values()])
        cut_after = check_seconds("cut_after", cut_after)
        self._connection = LiveConnection(endpoints, self._chain.id, cut_after)
        self._journal = JournalClient(journal, endpoints.base_url, namespace, limits=limits)
        open_client = partial(
            KeeperHub,
            api_key=api_key,
            base_url=endpoints.base_url,
            journal=self._journal.journal,
            namespace=namespace,
            limits=limits,
            rpc_urls={} if rpc_url is None else {chain: rpc_url},
        )
        self._permissions = Permissions(self._chain, self._journal, open_client)
        self._plan: Plan | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._connection.close()
        self._journal.close()

    def plan(self) -> Plan:
        """Return what the next ``run`` will spend. This only reads from the server.

        Raises:
            ConfigurationError: The chain is a mainnet, KeeperHub does not confirm that it is a
                testnet, or the token cannot be sent there.
            JournalError: The journal, which may hold limits, cannot be used.
        """
        if self._plan is None:
            self._connection.log.clear()
            self._connection.set_deadline(min(self._deadline, _PLANNING_SECONDS))
            self._plan = make_plan(
                self._connection,
                self._chain,
                to=self._to,
                token=self._token,
                may_send_usdc=self._permissions.allow_usdc(),
                has_node=self._has_node,
            )
        return self._plan

    def objection(self) -> str | None:
        """Return why a pause or the limits forbid the transfers of ``plan``, if they do.

        Raises:
            ConfigurationError: As for ``plan``.
            JournalError: The journal cannot be used.
        """
        return self._permissions.objection_to_dust(self.plan())

    def run(self, on_result: Callable[[CheckResult], object] | None = None) -> Report:
        """Run every check. This sends the transfers of ``plan`` without asking.

        Args:
            on_result: Called with each check's result as soon as it is known.

        Raises:
            ConfigurationError: As for ``plan``, or there is an ``objection``. Nothing was sent.
            JournalError: The journal cannot be used. Nothing was sent.
        """
        if objection := self.objection():
            raise ConfigurationError(f"The self-test sent nothing. {objection}")
        plan, self._plan = self.plan(), None  # Another run needs keys of its own.
        self._connection.set_deadline(self._deadline)
        objection_to_send = partial(self._permissions.objection_to_send, plan)
        probe = Probe(self._connection, plan, lambda path: objection_to_send(path == CALL))
        results = []
        try:
            for result in run_checks(probe):
                results.append(result)
                if on_result:
                    on_result(result)
        finally:
            self._accept_own_runs()
        return Report(plan, tuple(results), tuple(self._connection.log), self._private_words)

    def _accept_own_runs(self) -> None:
        posts = (each for each in self._connection.log if each.request is not None)
        named = (as_execution_id(each.field("executionId")) for each in posts)
        try:
            if ids := list(filter(None, named)):
                self._journal.accept_runs(ids, note="The self-test made it.")
        except JournalError as error:  # That must not cost the user the results.
            log.warning("Accept the self-test's runs with `keeperhub audit`. %s", error)


def replay(saved: Mapping[str, Any]) -> Report:
    """Run the checks on the replies in a saved report, with no network and no waiting.

    Args:
        saved: What ``Report.redacted`` returned, or the parsed JSON of a ``--report`` file.

    Raises:
        ConfigurationError: It is not a report in a format that this release reads.
    """
    try:
        if saved["format"] != _REPORT_FORMAT:
            raise ConfigurationError("The self-test report is in a format of another release.")
        plan = Plan(**saved["plan"])
        exchanges = tuple(Exchange(**fields) for fields in saved["exchanges"])
    except (KeyError, TypeError) as error:
        raise ConfigurationError(f"That is not a self-test report: {error!r}.") from None
    return Report(plan, tuple(run_checks(Probe(ReplayConnection(exchanges), plan))), exchanges)
