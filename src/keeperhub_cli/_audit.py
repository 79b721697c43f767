"""The ``audit`` command, which compares the journal with KeeperHub's runs and with the chain."""

import contextlib
from collections.abc import Sequence
from datetime import date

import click

from keeperhub_async import KeeperHub
from keeperhub_core import Audit, OutsideRun, Reason, ResolutionRefused, Step
from keeperhub_core._shared import counted, find_chain

from ._errors import Refusal, confirm
from ._export import parse_date
from ._invocation import Invocation, by_option, client_options
from ._outcomes import Exit, describe_spending, show_commands, with_flags
from ._tasks import show_tasks
from ._terminal import Page


@click.command()
@click.argument("execution_ids", nargs=-1, metavar="[EXECUTION_ID]...")
@click.option("--since", metavar="DATE", callback=parse_date, help="The first day, in UTC.")
@click.option("--until", metavar="DATE", callback=parse_date, help="The last day, in UTC.")
@click.option("--attach", is_flag=True, help="Give each held task its only matching run.")
@click.option(
    "--accept", is_flag=True, help="Record that the runs listed, or those named, are other work."
)
@click.option(
    "--other-programs/--no-other-programs",
    default=None,
    help="Say that other programs use the wallet, so that only an exact match holds a task.",
)
@click.option("--note", help="How you know, to keep with the decision.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@by_option
@client_options
@click.pass_obj
def audit(
    invocation: Invocation,
    execution_ids: Sequence[str],
    since: date | None,
    until: date | None,
    attach: bool,
    accept: bool,
    other_programs: bool | None,
    note: str | None,
    yes: bool,
    by: str | None,
) -> Exit:
    """Compare the journal with KeeperHub's runs and your node. It never sends.

    It lists the runs that no task owns, the paid tasks that the chain does not show, and the
    unresolved tasks. It exits with 0 if there are none, and otherwise with 1.
    """
    if execution_ids and not accept:
        raise click.UsageError("Execution ids go only with --accept.")
    if attach and accept:
        raise click.UsageError("Use --attach first, and look at what is left before you --accept.")

    def run_audit() -> Audit:
        with _ProgressBar(invocation) as bar, invocation.hub(bar.show) as hub:
            return hub.audit(since=since, until=until)

    report, changes = run_audit(), {}
    with invocation.hub() as hub:
        decisions = _Decisions(invocation, hub, yes, note, by)
        if other_programs is not None:
            decisions.state_other_programs(other_programs)
        if attach:
            changes["attached"] = decisions.attach(report)
        if accept:
            changes["accepted"] = decisions.accept(report, execution_ids)
        if has_changed := changes or other_programs is not None:
            for task in report.unresolved:  # This releases each one that nothing holds any more.
                if task.reason == Reason.OUTSIDE_PAYMENT:
                    hub.status(task_id=task.task_id)
    report = run_audit() if has_changed else report

    period = [f"--{name}={day}" for name, day in (("since", since), ("until", until)) if day]
    _show(invocation, report, period)
    invocation.terminal.document(report.to_dict() | changes)
    return Exit.SUCCEEDED if report.agrees else Exit.FAILED


class _ProgressBar(contextlib.ExitStack):
    """Opens the terminal's progress bar at the first step, which tells how many there are."""

    def __init__(self, invocation: Invocation) -> None:
        super().__init__()
        self._terminal, self._is_open = invocation.terminal, False

    def show(self, step: Step) -> None:
        if step.progress:
            if not self._is_open:
                progress = self._terminal.progress(step.progress[1], unlisted="checked")
                self._advance, self._is_open = self.enter_context(progress), True
            self._advance(str(step.progress[0]), "checked")


class _Decisions:
    """Each method shows a person what they are deciding, asks them, and records it."""

    def __init__(
        self, invocation: Invocation, hub: KeeperHub, yes: bool, note: str | None, by: str | None
    ) -> None:
        self._invocation, self._hub = invocation, hub
        self._yes, self._note, self._by = yes, note, by
        self._page = invocation.terminal.before_asking(yes)

    def state_other_programs(self, has_any: bool) -> None:
        if has_any:
            self._page.prose(
                "From now on, a run that cannot be told apart from a task will not hold it. If "
                "this journal is then restored from a backup, such a task can be paid twice. "
                "Without a node, that is so for every transfer of the native coin."
            )
            self._confirm("Record that other programs use this wallet?")
        self._hub.journal.set_other_programs(has_any)

    def attach(self, report: Audit) -> list[str]:
        runs, attached = report.attachable, []
        if not runs:
            self._page.prose("No held task has exactly one matching run. Run the payments first.")
            return []
        _show_runs(self._page, list(runs.values()))
        self._page.prose("Check the dates: an equal payment of an earlier period matches too.")
        self._confirm(f"Record {counted(len(runs), 'task')} as paid by these runs?")
        note = self._note or "It is the only outside run with these details."
        for task_id, run in runs.items():
            try:
                self._hub.resolve(task_id, execution_id=run.execution_id, note=note, by=self._by)
                attached.append(task_id)
            except ResolutionRefused as error:
                self._page.prose(with_flags(str(error)), "warning", label="Refused. ", hang=False)
        self._page.line(f"Attached a run to {counted(len(attached), 'task')}.", "strong")
        return attached

    def accept(self, report: Audit, named: Sequence[str]) -> list[str]:
        listed = {run.execution_id: run for run in report.outside_runs}
        if unlisted := [id for id in named if id not in listed]:
            message = f"Nothing was accepted: the audit lists no outside run {unlisted[0]!r}."
            raise Refusal("usage", message)
        ids = list(dict.fromkeys(named or listed))
        if ids:
            _show_runs(self._page, [listed[id] for id in ids])
            self._page.prose("If one of these paid a task of yours, that task can be paid again.")
            self._confirm(f"Accept {counted(len(ids), 'run')} as other work?")
            self._hub.journal.accept_runs(ids, note=self._note, by=self._by)
            self._page.line(f"Accepted {counted(len(ids), 'run')} as other work.", "strong")
        return ids

    def _confirm(self, question: str) -> None:
        if not self._yes:
            confirm(self._invocation, question)


def _show(invocation: Invocation, report: Audit, period: Sequence[str]) -> None:
    page = invocation.terminal.out

    def suggest(advice: str, *words: str) -> None:
        page.prose(advice)
        show_commands(invocation, page, [invocation.command(*words)])

    if runs := report.outside_runs:
        page.line(f"KeeperHub lists {counted(len(runs), 'run')} that no task owns:", "warning")
        _show_runs(page, runs)
        page.prose(
            "If this is the wrong journal, use the right one. If it was lost or restored, run the "
            "same payments again: each that may be paid is held, and can then be attached."
        )
        if report.attachable:
            tasks = counted(len(report.attachable), "task")
            suggest(f"To give {tasks} the only run that matches:", "audit", "--attach", *period)
        else:
            suggest("If they are all other work:", "audit", "--accept", *period)
        page.line()
    if report.unconfirmed:
        tasks = counted(len(report.unconfirmed), "paid task")
        page.line(f"The node does not confirm {tasks}:", "bad")
        for each in report.unconfirmed:
            page.fields({"Task": each.task_id, "Hash": each.transaction_hash, "": each.message})
        page.prose("Look each one up in an explorer, since a node can also prune old transactions.")
        page.line()
    if report.unresolved:
        page.line(
            f"The journal has {counted(len(report.unresolved), 'unresolved task')}:", "warning"
        )
        show_tasks(page, report.unresolved)
        suggest("To see what each one needs:", "reconcile")
    if report.agrees:
        page.prose("The journal and KeeperHub agree.", "good")
    if report.confirmed:
        page.prose(f"The node confirms {counted(report.confirmed, 'payment')}.")
    elif not invocation.nodes:
        page.prose("The chain was not checked, since no node is set.")
    if report.has_other_programs:
        page.prose(
            "Other programs use this wallet, so only a run that matches exactly holds a task."
        )


def _show_runs(page: Page, runs: Sequence[OutsideRun]) -> None:
    """Give each run a few lines, since a hash and an address do not fit a terminal side by side."""
    for run in runs:
        chain, spending = find_chain(str(run.chain_id)), run.spending
        what = f"a {run.kind or 'run'} whose details are unknown"
        if spending:
            what = f"{describe_spending(spending)} to {spending.recipient}"
        elif run.contract:
            what = f"a call to {run.contract}"
        where = chain.name if chain else f"chain {run.chain_id or 'unknown'}"
        page.line(f"  {run.started_at:%Y-%m-%d %H:%M} UTC  {run.execution_id}  {run.status}")
        page.prose(f"{what} on {where}", label="    ")
        page.line(f"    {run.transaction_hash or 'It shows no hash.'}")
        for task_id in run.matches:
            page.prose(task_id, label="    Matches task ")
