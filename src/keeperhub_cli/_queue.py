"""The ``worker`` and ``cancel`` commands, and the ``--queue`` option of the commands that pay."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from keeperhub_async import JournalClient
from keeperhub_async.deliveries import Notifier, Webhook
from keeperhub_core import CancelRefused, ContractCall, Reason, Step, Task, Transfer, Unknown
from keeperhub_core._shared import counted

from ._errors import Refusal
from ._invocation import Invocation, by_option, client_options, journal_options, limits_option
from ._outcomes import TONES, Exit, format_time, operation_fields, show_commands

queue_option = click.option(
    "--queue", is_flag=True, help='Only submit it, for "keeperhub worker" to pay.'
)


def refuse_with_queue(**flags: object) -> None:
    """Refuse the options that mean nothing to a command that only submits."""
    for name in (name for name, value in flags.items() if value):
        raise click.UsageError(f"--queue cannot be used with --{name.replace('_', '-')}.")


def submit_operation(
    invocation: Invocation, operation: Transfer | ContractCall, allow_repeat: bool
) -> Exit:
    """Submit one operation, which needs no API key, and report its task."""
    page = invocation.terminal.out
    with invocation.journal_client() as journal:
        task = journal.submit(operation, limits=invocation.limits, allow_repeat=allow_repeat)
        if task.state == "paid":
            page.prose("Nothing was submitted.", "good", label="Already paid. ")
        elif task.state == "failed":
            page.prose("A person has rejected it.", "bad", label="Not submitted. ")
        else:
            when = "once a person approves it" if task.state == "held" else "in its turn"
            page.prose(f"A worker will pay it {when}.", "good", label="Submitted. ")
        expires = task.expires_at and format_time(task.expires_at)
        page.fields({"Task": task.task_id, **operation_fields(operation), "Expires": expires})
        _warn_if_no_worker(invocation, journal, [task])
    invocation.terminal.document(task.to_dict())
    return Exit.FAILED if task.state == "failed" else Exit.SUCCEEDED


def report_submitted(
    invocation: Invocation, journal: JournalClient, tasks: Sequence[Task], left_out: int
) -> Exit:
    """Report a payout's submitted rows. ``left_out`` counts those in conflict."""
    page, states = invocation.terminal.out, Counter(task.state for task in tasks)
    summary = ", ".join(f"{count:,} {state}" for state, count in states.items())
    if tasks:
        page.prose(f"{counted(len(tasks), 'row')}: {summary}.", "good", label="Submitted ")
    else:
        page.prose("No row is left to submit.")
    if left_out:
        page.prose(f"{counted(left_out, 'row')} left out, as the plan explains.", "warning")
    _warn_if_no_worker(invocation, journal, tasks)
    rows = [{"task_id": task.task_id, "state": task.state} for task in tasks]
    invocation.terminal.document({"tasks": rows, "left_out": left_out})
    return Exit.UNKNOWN if left_out else Exit.FAILED if states["failed"] else Exit.SUCCEEDED


def _warn_if_no_worker(
    invocation: Invocation, journal: JournalClient, tasks: Sequence[Task]
) -> None:
    if any(task.submitted_at for task in tasks) and not journal.worker_status().is_running:
        page = invocation.terminal.out
        page.prose("No worker is running. To start one:", "warning")
        show_commands(invocation, page, [invocation.command("worker")])


@contextlib.contextmanager
def _showing_warnings() -> Iterator[None]:
    """A dead webhook, or a journal that is out of reach, is reported only in the log."""
    logger, handler = logging.getLogger("keeperhub"), logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@click.command()
@click.option("--until-idle", is_flag=True, help="End when nothing is due within a minute.")
@click.option(
    "--webhook",
    "webhooks",
    metavar="URL",
    multiple=True,
    help="Post each event here, signed with KEEPERHUB_WEBHOOK_SECRET; repeatable.",
)
@click.option(
    "--notify",
    metavar="URL",
    multiple=True,
    envvar="KEEPERHUB_NOTIFY",
    help="An Apprise URL for held, unknown and failed tasks; repeatable [KEEPERHUB_NOTIFY].",
)
@click.option("--gauges", is_flag=True, help="Report health to OpenTelemetry's global provider.")
@limits_option
@client_options
@click.pass_obj
def worker(
    invocation: Invocation,
    until_idle: bool,
    webhooks: Sequence[str],
    notify: Sequence[str],
    gauges: bool,
) -> Exit:
    """Pay submitted tasks, and recover unknown ones.

    It runs until Ctrl-C or SIGTERM, and then lets the sends in flight finish. It is safe to kill,
    and to run several on one journal.
    """
    terminal = invocation.terminal
    latest: dict[str, str] = {}

    def on_step(step: Step) -> None:
        if (outcome := step.outcome) is None or not outcome.task_id:
            return
        is_queued = isinstance(outcome, Unknown) and outcome.reason == Reason.QUEUED
        word = "waiting" if is_queued else outcome.outcome
        if until_idle:  # A worker that runs for ever must not remember every task.
            latest[outcome.task_id] = word
        label = f"{step.at:%H:%M:%S} {word:<9} "
        terminal.err.prose(
            f"{outcome.task_id}: {outcome.message}", TONES[outcome.outcome], label=label
        )

    with invocation.hub(on_step) as hub:
        if gauges:
            hub.journal.export_gauges()
        deliveries = [
            *(Webhook(hub.journal, url) for url in dict.fromkeys(webhooks)),
            *(Notifier(hub.journal, url) for url in dict.fromkeys(notify)),
        ]
        terminal.err.prose(f"Working on the journal {hub.journal.name}.", "faint")
        with _showing_warnings(), contextlib.suppress(KeyboardInterrupt):
            hub.work(until_idle=until_idle, deliveries=deliveries)
    counts = Counter(latest.values())
    summary = ", ".join(f"{count:,} {word}" for word, count in counts.items())
    terminal.out.prose(f"The worker has stopped{': ' + summary if summary else ''}.")
    terminal.document({"outcomes": dict(counts)})
    return Exit.SUCCEEDED


@click.command()
@click.argument("task_ids", nargs=-1, metavar="[TASK_ID]...")
@click.option("--batch", metavar="NAME", help="All the queued and held rows of this payout.")
@by_option
@journal_options
@click.pass_obj
def cancel(
    invocation: Invocation, task_ids: Sequence[str], batch: str | None, by: str | None
) -> Exit:
    """Take payments out of the queue, unless they are sent."""
    if bool(task_ids) == bool(batch):
        raise click.UsageError("Give either a TASK_ID or --batch.")
    terminal, cancelled, refused = invocation.terminal, [], []
    with invocation.journal_client() as journal:
        if batch:
            rows = journal.tasks(batch=batch)
            task_ids = [task.task_id for task in rows if task.submitted_at or task.state == "held"]
        if not task_ids:
            raise Refusal("not_found", f"No row of the batch {batch!r} is queued or held.")
        for task_id in dict.fromkeys(task_ids):
            try:
                cancelled.append(journal.cancel(task_id, by=by).task_id)
                terminal.out.prose(f"{task_id!r}.", "good", label="Cancelled ")
            except CancelRefused as error:
                refused.append({"task_id": task_id, "message": str(error)})
    if refused:
        message = " ".join(each["message"] for each in refused)
        raise Refusal("cancel_refused", message, cancelled=cancelled, refused=refused)
    terminal.document({"cancelled": cancelled, "refused": refused})
    return Exit.SUCCEEDED
