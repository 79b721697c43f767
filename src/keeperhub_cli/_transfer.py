"""The ``transfer`` and ``status`` commands."""

from contextlib import suppress
from functools import partial

import click

from keeperhub_async import KeeperHub
from keeperhub_core import (
    ContractCall,
    KeeperHubError,
    Outcome,
    Reason,
    Simulation,
    Step,
    Transfer,
    Unknown,
)
from keeperhub_core._shared import format_amount, parse_token_name, quote_value

from ._errors import Refusal, explain
from ._invocation import Invocation, client_options, limits_option, wait_for_approval_option
from ._outcomes import Exit, is_held, report, show_commands, show_step
from ._queue import queue_option, refuse_with_queue, submit_operation

_SECONDS_TO_CHECK_HOLD = 2

allow_burn_option = click.option(
    "--allow-burn", is_flag=True, help="Let the recipient be a burn address, such as 0x...dEaD."
)
payee_option = click.option("--payee", metavar="TEXT", help="Who is paid, for people to read.")
memo_option = click.option("--memo", metavar="TEXT", help="What it is for, for people to read.")


def label_words(operation: Transfer | ContractCall) -> list[str]:
    """Return the options that give an operation its labels again."""
    labels = {"payee": operation.payee, "memo": operation.memo}
    return [f"--{name}={text}" for name, text in labels.items() if text]


allow_repeat_option = click.option(
    "--allow-repeat", is_flag=True, help="Do not hold it if it looks like another task's payment."
)


@click.command()
@click.option(
    "--task-id", required=True, metavar="ID", help="A name for this payment. It is paid only once."
)
@click.option(
    "--chain", required=True, metavar="CHAIN", help="A chain id, or a name such as base-sepolia."
)
@click.option("--to", required=True, metavar="ADDRESS", help="The recipient.")
@click.option("--amount", required=True, metavar="N", help="In whole units, such as 1.5.")
@click.option("--token", required=True, metavar="TOKEN", help="USDC, native, or a token's address.")
@payee_option
@memo_option
@allow_burn_option
@allow_repeat_option
@click.option("--dry-run", is_flag=True, help="Simulate it, and send nothing.")
@queue_option
@limits_option
@wait_for_approval_option
@client_options
@click.pass_obj
def transfer(
    invocation: Invocation,
    task_id: str,
    chain: str,
    to: str,
    amount: str,
    token: str,
    payee: str | None,
    memo: str | None,
    allow_burn: bool,
    allow_repeat: bool,
    dry_run: bool,
    queue: bool,
    wait_for_approval: bool,
) -> Exit:
    """Make one payment, and report its outcome.

    Running it again with the same task id is always safe: it finishes or reports the same
    payment, and never makes a second.
    """
    payment = Transfer(
        task_id=task_id,
        chain=chain,
        recipient=to,
        amount=amount,
        token=token,
        allow_burn=allow_burn,
        payee=payee,
        memo=memo,
    )
    if queue:
        refuse_with_queue(dry_run=dry_run, wait_for_approval=wait_for_approval)
        return submit_operation(invocation, payment, allow_repeat)
    again = invocation.command(
        *("transfer", "--task-id", payment.task_id, "--chain", payment.chain.name),
        *("--to", payment.recipient, "--amount", format_amount(payment.amount)),
        *("--token", parse_token_name(token)),
        *(("--allow-burn",) if allow_burn else ()),
        *(("--allow-repeat",) if allow_repeat else ()),
        *label_words(payment),
    )
    return run_operation(
        invocation,
        payment,
        again,
        dry_run=dry_run,
        wait=wait_for_approval,
        allow_repeat=allow_repeat,
    )


def run_operation(
    invocation: Invocation,
    operation: Transfer | ContractCall,
    again: str,
    *,
    dry_run: bool,
    wait: bool,
    allow_repeat: bool,
) -> Exit:
    """Send or simulate one operation and report it.

    ``again`` is the command that repeats it, and ``wait`` says whether to wait for an approval.
    """
    progress, is_waiting = invocation.terminal.err, False

    def on_step(step: Step) -> None:
        nonlocal is_waiting
        is_waiting = step.kind == "approving"
        show_step(progress, step)
        if is_waiting:
            progress.prose("To review it, run this in another terminal:")
            review = invocation.command("approve", about=[operation.task_id], online=False)
            show_commands(invocation, progress, [review])

    with invocation.hub(None if dry_run else on_step) as hub:
        if dry_run:
            return _report_simulation(
                invocation, hub.simulate(operation, allow_repeat=allow_repeat)
            )
        try:
            if isinstance(operation, Transfer):
                outcome = hub.transfer(operation, wait_for_approval=wait, allow_repeat=allow_repeat)
            else:
                outcome = hub.call(operation, wait_for_approval=wait, allow_repeat=allow_repeat)
        except KeeperHubError:  # The library raises these only before it sends anything.
            raise
        except BaseException as error:
            reason, message = explain(invocation, error)
            if is_waiting and (held := _find_hold(hub, operation.task_id)) is not None:
                outcome = held
            else:
                outcome = Unknown(
                    task_id=operation.task_id,
                    operation=operation,
                    message=message,
                    reason=reason,
                    next_step="retry",
                )
        invocation.recovery_command = again
        return report(invocation, outcome, again)


def _find_hold(hub: KeeperHub, task_id: str) -> Outcome | None:
    """Return the task's outcome if the journal shows that it is still held, with nothing sent."""
    with suppress(KeeperHubError):
        if is_held(outcome := hub.status(task_id=task_id, deadline=_SECONDS_TO_CHECK_HOLD)):
            return outcome
    return None


def _report_simulation(invocation: Invocation, simulation: Simulation) -> Exit:
    page, fields = invocation.terminal.out, simulation.to_dict()
    if simulation.passed:
        page.prose(simulation.message, "good")
        page.fields({"Wallet": simulation.wallet, "Gas": simulation.gas_estimate})
        if reasons := " ".join(simulation.approval_reasons):
            page.prose(reasons, "warning", label="It would be held for approval. ", hang=False)
        page.prose("Nothing was sent. A dry run checks neither the gas balance nor the daily cap.")
        code = Exit.SUCCEEDED
    elif simulation.reason == Reason.ALREADY_PAID:
        page.prose(simulation.message, "good", label="Already paid. ", hang=False)
        code = Exit.SUCCEEDED
    elif simulation.reason == Reason.UNRESOLVED:
        commands = [invocation.command("status", "--task-id", simulation.operation.task_id)]
        message = "An earlier send may have paid this task, so it is not simulated. To find out:"
        page.prose(message, "warning", label="Unknown. ", hang=False)
        show_commands(invocation, page, commands)
        fields["next_commands"], code = commands, Exit.UNKNOWN
    else:
        page.prose(simulation.message, "bad", label="Did not pass. ", hang=False)
        page.fields({"Reason": simulation.reason, "Detail": simulation.detail})
        page.prose("Nothing was sent. Fix the cause, and run the command again.")
        code = Exit.FAILED
    invocation.terminal.document(fields)
    return code


def refuse_api_key(_: object, __: object, value: str | None) -> str | None:
    """Refuse an API key given as an execution id, because ids are printed."""
    if value and value.strip().startswith(("kh_", "wfb_")):
        raise click.BadParameter("that is an API key, which belongs in KEEPERHUB_API_KEY.")
    return value


@click.command()
@click.argument("execution_id", required=False, callback=refuse_api_key)
@click.option("--task-id", metavar="ID", help="Ask about a task, not an execution.")
@click.option("--wait", is_flag=True, help="Keep asking until it settles or the deadline passes.")
@client_options
@click.pass_obj
def status(
    invocation: Invocation, execution_id: str | None, task_id: str | None, wait: bool
) -> Exit:
    """Find out whether a payment went through. It never sends."""
    if (execution_id is None) == (task_id is None):
        raise click.UsageError("Give either an EXECUTION_ID or --task-id.")
    with invocation.hub(partial(show_step, invocation.terminal.err) if wait else None) as hub:
        outcome = hub.status(execution_id=execution_id, task_id=task_id, wait=wait)
        is_missing = isinstance(outcome, Unknown) and outcome.reason == Reason.NOT_FOUND
        if execution_id and is_missing and outcome.task_id is None and hub.show(execution_id):
            message = f"{quote_value(execution_id)} is a task id, not an execution id. Run:"
            command = invocation.command("status", "--task-id", execution_id, *["--wait"] * wait)
            raise Refusal("usage", message, next_commands=[command])
        return report(invocation, outcome)
