"""The ``doctor`` command, which checks the set-up without sending anything."""

from typing import Any, Literal

import attrs
import click

from keeperhub_async import KeeperHub
from keeperhub_core import (
    Account,
    Balance,
    ConfigurationError,
    DailyCap,
    JournalError,
    LookupFailed,
    Pause,
)
from keeperhub_core._shared import DEFAULT_TRANSFER_CAP, counted, find_chain

from ._balances import cap_in_words, show_balances
from ._controls import describe_pause
from ._errors import explain
from ._invocation import Invocation, connection_options
from ._outcomes import Exit
from ._terminal import Tone

_Status = Literal["ok", "warning", "problem"]
_TONES: dict[_Status, Tone] = {"ok": "good", "warning": "warning", "problem": "bad"}
_NO_FUNDS = "KeeperHub shows no funds to pay from."
_AFTER_PROBLEMS = "Fix each problem above, and run this command again."
_AFTER_SUCCESS = (
    "To check that this server behaves as the SDK assumes, by sending tiny amounts on a testnet, "
    'run "keeperhub selftest --chain base-sepolia".'
)


@attrs.define
class _Report:
    """Runs the checks, prints each result as it comes, and keeps them for ``--json``."""

    invocation: Invocation
    checks: list[dict[str, Any]] = attrs.Factory(list)
    account: Account | None = None
    balances: tuple[Balance, ...] = ()
    cap: DailyCap | None = None
    pause: Pause | None = None
    has_tasks: bool = False
    chains_in_use: set[int] = attrs.Factory(set)
    """The ids of the chains that have funds or tasks."""

    def add(self, name: str, status: _Status, message: str) -> None:
        self.checks.append({"name": name, "status": status, "message": message})
        label = f"{status:<9}{name.capitalize():<10}"
        self.invocation.terminal.out.prose(message, _TONES[status], label=label)

    def check_journal(self) -> None:
        with self.invocation.journal_client() as journal:
            try:
                problems = journal.check()
                unresolved = 0
                for task in journal.tasks(on_unreadable=lambda _: None):  # Those are problems.
                    unresolved += task.state == "unresolved"
                    self.has_tasks = True
                    self.chains_in_use.add(task.operation.chain.id)
                self.pause = journal.paused()
            except JournalError as error:
                return self.add("journal", "problem", str(error))
        if problems:
            for problem in problems:
                self.add("journal", "problem", problem)
            self.add("journal", "problem", f"Pay nothing from {journal.name} until it is repaired.")
        elif journal.name == ":memory:":
            self.add("journal", "warning", "It is in memory, so it forgets what was paid.")
        elif unresolved:
            tasks = counted(unresolved, "unresolved task")
            self.add("journal", "warning", f"{journal.name} has {tasks}. Run:")
            self.invocation.terminal.out.line(f"  {self.invocation.command('reconcile')}")
        else:
            self.add("journal", "ok", journal.name)
        if self.pause:
            self.add("pause", "warning", f"{describe_pause(self.pause)} To lift the pause, run:")
            unpause = self.invocation.command("unpause", online=False)
            self.invocation.terminal.out.line(f"  {unpause}")

    def check_service(self, hub: KeeperHub) -> None:
        try:
            self.account = account = hub.account()
        except LookupFailed as error:
            return self.add(error.subject, "problem", str(error))
        accepted = f"Accepted by {hub.journal.base_url}"
        if account.can_pay:
            self.add("key", "ok", accepted)
        elif account.can_pay is None:
            self.add("key", "warning", f"{accepted}, which does not say whether the key may pay.")
        else:
            advice = "Create a key with write scope in KeeperHub."
            self.add("key", "problem", f"The key is read-only, so it cannot pay. {advice}")
        if account.wallet:
            self._describe_paying_accounts(account)
            self._check_balances(hub)
        else:
            self.add("wallet", "problem", "The organisation has none. Create one in KeeperHub.")
        self._check_caps(hub)
        self._check_runs(hub)

    def _describe_paying_accounts(self, account: Account) -> None:
        unless = ", except where a Safe pays" if account.safes else ""
        self.add("wallet", "ok", f"{account.wallet} is the one to fund{unless}.")
        for chain_id, safe in account.safes.items():
            chain = find_chain(str(chain_id))
            message = (
                f"{safe} pays on {chain.name if chain else f'chain {chain_id}'}, so fund it. The "
                "wallet needs funds there too: it pays the gas, and KeeperHub simulates each "
                "payment from the wallet."
            )
            self.add("safe", "ok", message)

    def _check_balances(self, hub: KeeperHub) -> None:
        try:
            self.balances = hub.balances()
        except LookupFailed as error:
            return self.add("balances", "warning", f"They cannot be read. {error}")
        funded = {each.chain.id for each in self.balances if each.amount}
        self.chains_in_use |= funded
        unread = {each.chain for each in self.balances if each.amount is None}
        if names := sorted(chain.name for chain in unread if chain.id in self.chains_in_use):
            message = f"KeeperHub could not read every balance on {', '.join(names)}."
            self.add("balances", "warning", message)
        else:
            found = f"Funds on {counted(len(funded), 'chain')}." if funded else _NO_FUNDS
            others = f" {counted(len(unread), 'chain')} with no tasks could not be read."
            self.add("balances", "ok" if funded else "warning", found + others * bool(unread))

    def show_balances(self) -> None:
        """Show the chains that are in use, with their zeros only where there is nothing else."""
        in_use = [each for each in self.balances if each.chain.id in self.chains_in_use]
        not_empty = {each.chain.id for each in in_use if each.amount != 0}
        shown = [each for each in in_use if each.amount != 0 or each.chain.id not in not_empty]
        show_balances(self.invocation.terminal.out, shown, with_zeros=True)

    def _check_caps(self, hub: KeeperHub) -> None:
        try:
            self.cap = cap = hub.daily_cap()
        except LookupFailed as error:
            if error.reason == "wrong_endpoint":  # The cap's reply shows a server's age.
                return self.add("server", "problem", str(error))
            return self.add("caps", "warning", f"They cannot be read. {error}")
        stable = f"One stablecoin transfer can move up to {DEFAULT_TRANSFER_CAP} USD by default."
        self.add("caps", "warning" if cap.left == 0 else "ok", f"{cap_in_words(cap)} {stable}")

    def _check_runs(self, hub: KeeperHub) -> None:
        """Only an audit can tell whether the journal is whole, and that can take an hour."""
        try:
            has_runs = hub.has_direct_runs()
        except LookupFailed as error:
            message = f"KeeperHub's list cannot be read, so nothing new can be sent. {error}"
            return self.add("runs", "problem", message)
        if not has_runs:
            return self.add("runs", "ok", "KeeperHub lists none yet.")
        if self.has_tasks:
            self.add("runs", "ok", "To check that the journal has all that KeeperHub lists, run:")
        else:
            self.add("runs", "warning", "KeeperHub lists runs, but the journal is empty. Run:")
        self.invocation.terminal.out.line(f"  {self.invocation.command('audit')}")

    def check_nodes(self, hub: KeeperHub) -> None:
        for chain in self.invocation.nodes:
            try:
                served = hub.node_chain_id(chain)
            except LookupFailed as error:
                self.add("node", "problem", f"{error} Check its URL.")
                continue
            if served == chain.id:
                self.add("node", "ok", f"The node for {chain.name} answers.")
            else:
                message = f"The node for {chain.name} serves chain {served}. Check its URL."
                self.add("node", "problem", message)

    def to_dict(self) -> dict[str, Any]:
        safes = self.account.safes if self.account else {}
        return {
            "checks": self.checks,
            "wallet": self.account and self.account.wallet,
            "safes": [{"chain_id": id, "address": address} for id, address in safes.items()],
            "balances": [each.to_dict() for each in self.balances],
            "daily_cap": self.cap and self.cap.to_dict(),
            "pause": self.pause and self.pause.to_dict(),
        }


@click.command()
@connection_options
@click.pass_obj
def doctor(invocation: Invocation) -> Exit:
    """Check the set-up, and show the account to fund.

    It checks the journal for damage, tests the API key and any nodes, and reads the balances and
    KeeperHub's caps. It sends nothing.
    """
    report, page = _Report(invocation), invocation.terminal.out
    report.check_journal()
    try:
        hub = invocation.hub()
    except ConfigurationError as error:
        report.add("settings", "problem", explain(invocation, error)[1])
        code = Exit.USAGE
    else:
        with hub:
            report.check_service(hub)
            report.check_nodes(hub)
        page.line()
        report.show_balances()
        has_problem = any(check["status"] == "problem" for check in report.checks)
        page.prose(_AFTER_PROBLEMS if has_problem else _AFTER_SUCCESS)
        code = Exit.FAILED if has_problem else Exit.SUCCEEDED
    invocation.terminal.document(report.to_dict())
    return code
