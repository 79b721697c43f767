"""``transfer`` and ``status``."""

from functools import partial

import click

from keeperhub_core import KeeperHubError, Reason, Simulation, Transfer, Unknown
from keeperhub_core.formatting import format_amount
from keeperhub_core.parsing import parse_token_name

from ._errors import explain
from ._invocation import Invocation, client_options
from ._outcomes import Exit, report, show_commands, show_step


@click.command()
@click.option("--task-id", required=True, metavar="ID", help="Names this payment for ever.")
@click.option("--chain", required=True, metavar="CHAIN", help="A name, as base-sepolia, or an id.")
@click.option("--to", required=True, metavar="ADDRESS", help="The recipient.")
@click.option("--amount", required=True, metavar="N", help="In whole units, as 1.5.")
@click.option("--token", required=True, metavar="TOKEN", help="USDC, native, or an address.")
@click.option("--dry-run", is_flag=True, help="Only simulate.")
@client_options
@click.pass_obj
def transfer(
    invocation: Invocation,
    task_id: str,
    chain: str,
    to: str,
    amount: str,
    token: str,
    dry_run: bool,
) -> Exit:
    """Pay once, and learn the outcome.

    Running it again with the same task id is always safe: it finishes or reports the same
    payment, and never makes a second.
    """
    work = Transfer(task_id=task_id, chain=chain, recipient=to, amount=amount, token=token)
    with invocation.hub(None if dry_run else partial(show_step, invocation.terminal.err)) as hub:
        if dry_run:
            return _report_simulation(invocation, hub.simulate(work))
        again = invocation.command(
            *("transfer", "--task-id", work.task_id, "--chain", work.chain.name),
            *("--to", work.recipient, "--amount", format_amount(work.amount)),
            *("--token", parse_token_name(token)),
        )
        try:
            outcome = hub.transfer(work)
        except KeeperHubError:  # Raised only before anything is sent.
            raise
        except BaseException as error:
            reason, message = explain(invocation, error)
            outcome = Unknown(
                task_id=work.task_id,
                transfer=work,
                message=message,
                reason=reason,
                next_step="retry",
            )
        invocation.way_back = again
        return report(invocation, outcome, again)


def _report_simulation(invocation: Invocation, simulation: Simulation) -> Exit:
    page, fields = invocation.terminal.out, simulation.to_dict()
    if simulation.passed:
        page.prose(simulation.message, "good")
        page.fields({"Wallet": simulation.wallet, "Gas": simulation.gas_estimate})
        page.prose("Nothing was sent. A dry run checks neither gas money nor the daily cap.")
        code = Exit.SUCCEEDED
    elif simulation.reason == Reason.ALREADY_PAID:
        page.prose(simulation.message, "good", label="Already paid. ", hang=False)
        code = Exit.SUCCEEDED
    elif simulation.reason == Reason.UNRESOLVED:
        commands = [invocation.command("status", "--task-id", simulation.transfer.task_id)]
        message = "An earlier send may have paid this task, so it is not simulated. To find out:"
        page.prose(message, "warning", label="Unknown. ", hang=False)
        show_commands(invocation, page, commands)
        fields["next_commands"], code = commands, Exit.UNKNOWN
    else:
        page.prose(simulation.message, "bad", label="Did not pass. ", hang=False)
        page.fields({"Reason": simulation.reason, "Detail": simulation.detail})
        page.prose("Nothing was sent.")
        code = Exit.FAILED
    invocation.terminal.document(fields)
    return code


def not_a_key(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    """An API key has the shape of an execution id, and would be printed as one."""
    if value and value.strip().startswith(("kh_", "wfb_")):
        raise click.BadParameter("that is an API key, which belongs in KEEPERHUB_API_KEY.")
    return value


@click.command()
@click.argument("execution_id", required=False, callback=not_a_key)
@click.option("--task-id", metavar="ID", help="Ask about a task, not an execution.")
@click.option("--wait", is_flag=True, help="Keep asking until it settles, or the deadline.")
@client_options
@click.pass_obj
def status(
    invocation: Invocation, execution_id: str | None, task_id: str | None, wait: bool
) -> Exit:
    """Learn what became of a payment. It never sends."""
    if (execution_id is None) == (task_id is None):
        raise click.UsageError("Give either an EXECUTION_ID or --task-id.")
    with invocation.hub(partial(show_step, invocation.terminal.err) if wait else None) as hub:
        outcome = hub.status(execution_id=execution_id, task_id=task_id, wait=wait)
        return report(invocation, outcome)
