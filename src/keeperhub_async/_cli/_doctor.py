"""``doctor``."""

from decimal import Decimal
from typing import Any, Literal

import attrs
import click

from keeperhub_core import ConfigurationError, JournalError
from keeperhub_core._wire.account import DEFAULT_TRANSFER_CAP, Balance, DailyCap
from keeperhub_core._wire.request_errors import RequestError
from keeperhub_core.formatting import counted, format_amount
from keeperhub_core.machine import UseJournal
from keeperhub_core.parsing import NATIVE, USDC

from .._client.endpoints import parse_base_url
from ._account import Account
from ._errors import explain
from ._invocation import Invocation, connection_options
from ._outcomes import Exit
from ._terminal import Tone

_Status = Literal["ok", "warning", "problem"]
_TONES: dict[_Status, Tone] = {"ok": "good", "warning": "warning", "problem": "bad"}


def as_text(amount: Decimal | None) -> str | None:
    return None if amount is None else format_amount(amount)


def cap_as_json(cap: DailyCap | None) -> dict[str, str | None] | None:
    return {name: as_text(value) for name, value in attrs.asdict(cap).items()} if cap else None


def cap_in_words(cap: DailyCap) -> str:
    if cap.limit is None:
        return "No daily cap on native coin."
    left, limit = as_text(cap.left), format_amount(cap.limit)
    return f"{left} of {limit} native coin left today, over all chains."


@attrs.define
class _Examination:
    invocation: Invocation
    checks: list[dict[str, Any]] = attrs.Factory(list)
    wallet: str | None = None
    balances: tuple[Balance, ...] = ()
    cap: DailyCap | None = None

    def note(self, name: str, status: _Status, message: str) -> None:
        self.checks.append({"name": name, "status": status, "message": message})
        label = f"{status:<9}{name.capitalize():<10}"
        self.invocation.terminal.out.prose(message, _TONES[status], label=label)

    def check_journal(self) -> None:
        with self.invocation.journal_client() as journal_client:
            # It takes the lock that a write needs, and stores nothing.
            probe = UseJournal(task_id=None, timeout=5, change=lambda _: None)
            try:
                journal_client.journal.use(journal_client.scope, probe)
                unresolved = sum(1 for _ in journal_client.tasks("unresolved"))
            except JournalError as error:
                return self.note("journal", "problem", str(error))
        name = self.invocation.journal_name
        if name == ":memory:":
            self.note("journal", "warning", "It is in memory, and forgets what was paid.")
        elif unresolved:
            tasks = counted(unresolved, "unresolved task")
            self.note("journal", "warning", f'{name} has {tasks}; see "keeperhub reconcile".')
        else:
            self.note("journal", "ok", name)

    def check_service(self, account: Account) -> None:
        if setback := account.check_key():
            return self.note("key", "problem", setback.problem.message)
        self.note("key", "ok", f"Accepted by {parse_base_url(self.invocation.base_url)}")
        wallet = account.wallet()
        if isinstance(wallet, RequestError):
            self.note("wallet", "problem", wallet.problem.message)
        elif wallet is None:
            self.note("wallet", "problem", "The organisation has none; create one in KeeperHub.")
        else:
            self.wallet = wallet
            self.note("wallet", "ok", f"{wallet} is the one to fund.")
            self._check_balances(account)
        cap = account.daily_cap()
        if isinstance(cap, RequestError):
            self.note("caps", "warning", f"They cannot be read. {cap.problem.message}")
        else:
            self.cap = cap
            stable = f"By default, {DEFAULT_TRANSFER_CAP} USD for one stablecoin transfer."
            self.note("caps", "warning" if cap.left == 0 else "ok", f"{cap_in_words(cap)} {stable}")

    def _check_balances(self, account: Account) -> None:
        balances = account.balances()
        if isinstance(balances, RequestError):
            message = f"They cannot be read. {balances.problem.message}"
            return self.note("balances", "warning", message)
        self.balances = balances
        if funded := {balance.chain for balance in balances if balance.amount}:
            self.note("balances", "ok", f"Funds on {counted(len(funded), 'chain')}.")
        else:
            self.note("balances", "warning", "KeeperHub shows no funds in the wallet.")

    def check_nodes(self, account: Account) -> None:
        for chain in self.invocation.nodes:
            found = account.node_chain_id(chain)
            if found == chain.id:
                self.note("node", "ok", f"The node for {chain.name} answers.")
            else:
                fault = "gives no usable answer" if found is None else f"serves chain {found}"
                self.note("node", "problem", f"The node for {chain.name} {fault}.")

    def show_balances(self) -> None:
        by_chain: dict[str, list[str]] = {}
        for each in self.balances:
            if each.amount:
                amount = format_amount(each.amount)
                twin = " (native)" if (each.token, each.asset) == (NATIVE, USDC) else ""
                by_chain.setdefault(each.chain.name, []).append(f"{amount} {each.asset}{twin}")
        unread = sorted({each.chain.name for each in self.balances if each.amount is None})
        page = self.invocation.terminal.out
        if by_chain:
            page.line()
            page.line("Balances", "strong")
            page.table((name, ", ".join(held)) for name, held in sorted(by_chain.items()))
        if unread:
            page.line()
            page.prose(f"KeeperHub could not read every balance on {', '.join(unread)}.")


@click.command()
@connection_options
@click.pass_obj
def doctor(invocation: Invocation) -> Exit:
    """Check the set-up, and show the wallet to fund.

    It checks the journal, the API key and any nodes, and reads the wallet's balances and
    KeeperHub's caps. It sends nothing.
    """
    found = _Examination(invocation)
    found.check_journal()
    try:
        hub = invocation.hub()
    except ConfigurationError as error:
        found.note("settings", "problem", explain(invocation, error)[1])
        code = Exit.USAGE
    else:
        with hub:
            account = Account(hub, invocation.deadline)
            found.check_service(account)
            found.check_nodes(account)
        found.show_balances()
        troubled = any(check["status"] == "problem" for check in found.checks)
        code = Exit.FAILED if troubled else Exit.SUCCEEDED
    balances = [
        {"chain": b.chain.name, "token": b.token, "asset": b.asset, "amount": as_text(b.amount)}
        for b in found.balances
    ]
    invocation.terminal.document(
        {
            "checks": found.checks,
            "wallet": found.wallet,
            "balances": balances,
            "daily_cap": cap_as_json(found.cap),
        }
    )
    return code
