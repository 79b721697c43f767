"""The ``balances`` command, and the table of balances that ``doctor`` shows too."""

from collections.abc import Sequence
from itertools import groupby

import click

from keeperhub_core import Balance, DailyCap
from keeperhub_core._shared import NATIVE, USDC, format_amount

from ._invocation import Invocation, connection_options
from ._outcomes import Exit
from ._terminal import Page


def cap_in_words(cap: DailyCap) -> str:
    if cap.limit is None or cap.left is None:
        return "There is no daily cap on native coin."
    left, limit = format_amount(cap.left), format_amount(cap.limit)
    return f"{left} of {limit} native coin left today, over all chains."


def show_balances(page: Page, balances: Sequence[Balance], *, with_zeros: bool = False) -> None:
    """Print one row for each chain, under the account that holds the money."""
    shown = [each for each in balances if with_zeros or each.amount != 0]
    shown.sort(key=lambda each: (each.account or "", each.chain.name))
    for account, held in groupby(shown, lambda each: each.account):
        page.line(f"Balances of {account}" if account else "Balances", "strong")
        for chain, on_chain in groupby(held, lambda each: each.chain.name):
            page.prose(", ".join(map(_in_words, on_chain)), "faint", label=f"  {chain:<19} ")
        page.line()
    if any(each.amount is None for each in balances):
        page.prose('"unknown" means that KeeperHub could not read the balance. Try again later.')


def _in_words(balance: Balance) -> str:
    amount = "unknown" if balance.amount is None else format_amount(balance.amount)
    # On some chains the native coin is USDC, and the USDC token is listed beside it.
    note = " (native)" if (balance.token, balance.asset) == (NATIVE, USDC) else ""
    return f"{amount} {balance.asset}{note}"


@click.command()
@click.option("--chain", metavar="CHAIN", help="Show only this chain, and its zeros too.")
@connection_options
@click.pass_obj
def balances(invocation: Invocation, chain: str | None) -> Exit:
    """Show what the paying account holds.

    That account is the organisation's wallet, or its Safe on a chain where one is switched on.
    """
    page = invocation.terminal.out
    with invocation.hub() as hub:
        found = hub.balances(chain)
    show_balances(page, found, with_zeros=chain is not None)
    if all(each.amount == 0 for each in found):
        page.prose("KeeperHub shows no funds. This shows the address to fund:")
        page.line(f"  {invocation.command('doctor', online=False)}", "strong")
    invocation.terminal.document({"balances": [each.to_dict() for each in found]})
    return Exit.SUCCEEDED
