"""The ``demo`` command, which shows a payment recovering from a lost reply."""

import click

from keeperhub_async import KeeperHub, MemoryJournal
from keeperhub_core import Step, Transfer
from keeperhub_core._shared import counted, format_amount

from ._invocation import Invocation, json_option
from ._outcomes import TONES, Exit, exit_code, show_step

_MARGIN = " " * 12


@click.command()
@click.option("--console", is_flag=True, help="Try the web console, with play payments.")
@json_option
@click.pass_obj
def demo(invocation: Invocation, console: bool) -> Exit:
    """Watch a payment survive a lost reply. It needs no account."""
    # The sandbox is slow to import, and the commands that pay do not need it.
    from keeperhub_async.testing import Fault, Sandbox

    from ._console_demo import demo_console

    if console:
        return demo_console(invocation)
    page = invocation.terminal.out
    invoice = Transfer(
        task_id="invoice-42",
        chain="base-sepolia",
        recipient="0x" + "c4" * 20,
        amount="25",
        token="USDC",
    )

    def heading(text: str) -> None:
        page.line()
        page.prose(text, "strong")

    def narrate(step: Step) -> None:
        if step.outcome is not None:
            word = step.outcome.outcome
            page.prose(step.message, TONES[word], label=f"  {word:<10}")
        elif step.kind not in ("simulating", "waiting"):
            show_step(page, step)
        if step.kind == "no_answer":
            aside = (
                "The money may have moved. A client that took this for a failure would pay twice."
            )
            page.prose(aside, "warning", label=_MARGIN)

    page.prose("This runs the real client against a local model of KeeperHub, with play money.")
    # Every setting is passed explicitly, so that the user's key, journal and nodes are never used.
    with (
        Sandbox() as sandbox,
        KeeperHub(
            api_key=sandbox.api_key,
            base_url=sandbox.url,
            journal=MemoryJournal(),
            rpc_urls={},
            on_step=narrate,
        ) as hub,
    ):
        before = sandbox.balance(invoice.chain.id, "USDC")
        heading(f"1. Pay {invoice.task_id}. The sandbox will pay it, and lose its reply.")
        sandbox.inject(Fault.REPLY_LOST)
        first = hub.transfer(invoice)

        heading(f"2. Pay {invoice.task_id} again, as a retry or a restarted agent would.")
        requests = len(sandbox.requests)
        second = hub.transfer(invoice)
        more = counted(len(sandbox.requests) - requests, "request")
        page.prose(f"The journal knew, so that took {more}.", label=_MARGIN)

        payments, after = len(sandbox.payments), sandbox.balance(invoice.chain.id, "USDC")
        sends = sum(request.kind == "send" for request in sandbox.requests)

    heading("3. Count the payments in the sandbox's own ledger.")
    count = f"{counted(payments, 'payment')}, after 2 calls, {sends} sends and a lost reply."
    page.prose(count, "good" if payments == 1 else "bad", label="  ")
    page.prose(
        f"The wallet went from {format_amount(before)} to {format_amount(after)} USDC.", label="  "
    )
    page.line()
    page.line("To try your own payments with play money, run:")
    page.line(f"  {invocation.program} sandbox", "strong")
    invocation.terminal.document(
        {"outcomes": [first.to_dict(), second.to_dict()], "payments": payments}
    )
    return exit_code([first, second]) if payments == 1 else Exit.UNKNOWN
