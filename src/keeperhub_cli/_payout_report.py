"""Presents a payout: its plan, and then its run or dry run, in words and as JSON."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from keeperhub_async.payouts import Payout
from keeperhub_core import Failed, Outcome, Simulation, Succeeded, Unknown
from keeperhub_core._shared import NATIVE, counted, format_amount
from keeperhub_core.payouts import DryRun, PayoutFile, PayoutRow, Plan, RowResult
from keeperhub_core.payouts._shared import describe_lines

from ._balances import cap_in_words
from ._invocation import Invocation
from ._outcomes import (
    TONES,
    Exit,
    after_refusal,
    is_held,
    next_commands,
    rough_duration,
    show_commands,
)
from ._terminal import Page, shorten

_LABELS = ("paid", "paid earlier", "held for approval", "failed", "unknown", "not sent")
_MAX_SHOWN = 10
_MAX_SKIPPED_TEXT = 200
_MAX_LABELS = 120
_WIDTH = 79
_LEAST_REFERENCE_WIDTH = 6


# The plan


def show_plan(page: Page, plan: Plan) -> None:
    counts = Counter(planned.state.replace("paid", "already paid") for planned in plan.rows)
    summary = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    heading = f"Batch {plan.file.batch} on {plan.file.chain.name}"
    page.prose(f"{heading} has {counted(len(plan.rows), 'row')}: {summary}.", "strong")
    if approvals := Counter(planned.approval for planned in plan.rows if planned.approval):
        decisions = ", ".join(f"{count:,} {state}" for state, count in approvals.items())
        page.prose(f"Among the new rows are some that were held for approval: {decisions}.")
    _show_columns(page, plan.file)
    _show_skipped(page, plan.file)
    # An address is too wide for the table of rows, so a token with no symbol gets a number.
    unnamed = [total.token for total in plan.totals if total.asset == total.token]
    names = {total.token: total.asset for total in plan.totals}
    names |= {token: f"of token {number}" for number, token in enumerate(unnamed, 1)}
    _show_rows(page, "To settle first (may be paid already)", plan.rows_in("unresolved"), names)
    to_pay = [each.row for each in plan.rows if each.state == "new" and not each.look_alike]
    _show_rows(page, "To pay", to_pay, names)
    _show_look_alikes(page, plan)
    if plan.totals:
        _show_totals(page, plan, names)
    for warning in plan.warnings:
        page.line()
        page.prose(warning.message, "warning", label=f"Warning ({warning.kind}): ", hang=False)
        for detail in warning.details[:_MAX_SHOWN]:
            page.prose(detail, label="  - ")
        _show_remainder(page, len(warning.details))
    page.line()


def _show_columns(page: Page, file: PayoutFile) -> None:
    page.line()
    page.line("Columns")
    for field, column in file.columns.items():
        page.prose(column, label=f"  {field + ':':<12}")
    if file.other_columns:
        page.prose(", ".join(file.other_columns), label=f"  {'ignored:':<12}")


def _show_skipped(page: Page, file: PayoutFile) -> None:
    if not file.skipped:
        return
    page.line()
    page.line("Not paid from")
    for each in sorted(file.skipped, key=lambda each: not each.is_total)[:_MAX_SHOWN]:
        text = textwrap.shorten(each.text, _MAX_SKIPPED_TEXT, placeholder="...")
        if each.is_total:
            text += " (a totals row, which equals the sum of its rows)"
        page.prose(text, label=f"  line {each.line}  " if each.line else "  ")
    _show_remainder(page, len(file.skipped))


def _show_rows(page: Page, title: str, rows: Sequence[PayoutRow], names: dict[str, str]) -> None:
    if not rows:
        return
    page.line()
    page.line(title)
    shown = rows[:_MAX_SHOWN]
    amounts = [f"{format_amount(r.transfer.amount)} {names[r.transfer.token]}" for r in shown]
    used = len(f"  line {shown[-1].line}  {shown[0].transfer.recipient}  {max(amounts, key=len)}  ")
    room = max(_WIDTH - used, _LEAST_REFERENCE_WIDTH)
    line_width, amount_width = len(str(shown[-1].line)), max(map(len, amounts))
    for row, amount in zip(shown, amounts, strict=True):
        line, reference = f"line {row.line:<{line_width}}", shorten(row.reference or "", room)
        page.table([(line, row.transfer.recipient, amount.ljust(amount_width), reference)])
        if labels := ": ".join(filter(None, (row.payee, row.memo))):
            cut = labels if len(labels) <= _MAX_LABELS else labels[: _MAX_LABELS - 3] + "..."
            page.prose(cut, label=" " * len(f"  {line}  "))
    _show_remainder(page, len(rows))


def _show_look_alikes(page: Page, plan: Plan) -> None:
    if not (held := [planned for planned in plan.rows if planned.look_alike]):
        return
    page.line()
    page.line("To hold for a person (--allow-repeat pays them)", "warning")
    for planned in held[:_MAX_SHOWN]:
        text = f"{_payment(plan.file, planned.row)}. {planned.look_alike}"
        page.prose(text, label=f"  line {planned.row.line}  ")
    _show_remainder(page, len(held))


def _show_totals(page: Page, plan: Plan, names: dict[str, str]) -> None:
    page.line()
    page.line(f"Totals, from the wallet {plan.wallet}" if plan.wallet else "Totals")
    for total in plan.totals:
        name = names[total.token]
        text = f"{format_amount(total.new)} {name}"
        if total.unresolved:
            text += f", and up to {format_amount(total.unresolved)} unresolved"
        balance = "not known" if total.balance is None else format_amount(total.balance)
        page.prose(f"{text}. The balance is {balance}.", label="  ")
        if total.token != NATIVE:
            page.prose(f"Contract: {total.token}", label="    ")
        elif plan.daily_cap:
            page.prose(f"Daily cap: {cap_in_words(plan.daily_cap)}", label="    ")
        if total.rounded_off:
            cut = format_amount(total.rounded_off)
            page.prose(f"Rounding down cut {cut} {name} in all.", label="    ")
    page.line()
    duration = rough_duration(plan.estimated_seconds)
    page.prose(f"At KeeperHub's usual speed, this takes about {duration}.")


def _show_remainder(page: Page, count: int) -> None:
    if count > _MAX_SHOWN:
        page.line(f"  and {count - _MAX_SHOWN:,} more")


# The run


def review_command(invocation: Invocation, plan: Plan) -> str:
    """Return the command that shows the batch's held rows, and asks whether to approve them."""
    return invocation.command("approve", "--batch", plan.file.batch, online=False)


def report_run(
    invocation: Invocation,
    payout: Payout,
    *,
    code: Exit,
    stopped: str | None,
    again: str,
    out: Path | None,
) -> None:
    """Report each row. ``stopped`` says why the run ended early, and ``again`` continues it."""
    page, file, results = invocation.terminal.out, payout.plan.file, payout.results
    failed = [(each.row, each.outcome) for each in results if isinstance(each.outcome, Failed)]
    held = [row.line for row, outcome in failed if is_held(outcome)]
    _show_failures(invocation, file, [each for each in failed if not is_held(each[1])], "failed")
    for result in results:
        if isinstance(result.outcome, Unknown):
            _show_unknown(invocation, file, result.row, result.outcome, again)
    if stopped:
        page.prose(stopped, "warning", label="Stopped. ", hang=False)
    tally = Counter(_label(result.outcome) for result in results)
    counts = ", ".join(f"{tally[label]:,} {label}" for label in _LABELS if tally[label])
    page.prose(f"{counted(len(results), 'row')}: {counts}.", TONES[code.name.lower()])
    _show_earlier_dates(page, payout.plan)
    if out:
        page.line(f"The results are in {out}")
    review = [review_command(invocation, payout.plan)] if held else []
    if review:
        page.prose(
            f"A person must approve {describe_lines(held)}. This command shows each, and asks:"
        )
        show_commands(invocation, page, review)
    commands = [again] if stopped or _has_work_left(payout) else []
    if commands:
        page.prose("When you are ready, this command continues the run. It pays no row twice:")
        show_commands(invocation, page, commands)
    if invocation.terminal.json:
        invocation.terminal.document(
            {
                "outcome": code.name.lower(),
                "plan": payout.plan.to_dict(),
                "outcomes": [_as_json(invocation, result, again) for result in results],
                "stopped": stopped,
                "next_commands": commands,
                "review_command": review[0] if review else None,
            }
        )


def report_dry_run(invocation: Invocation, dry_run: DryRun, again: str) -> Exit:
    """Report the simulations, and return the exit code."""
    page, plan = invocation.terminal.out, dry_run.plan
    failed = [(row, each) for row, each in dry_run.simulations if not each.passed]
    _show_failures(invocation, plan.file, failed, "would fail")
    in_doubt = len(plan.rows_in("unresolved", "edited", "blocked"))
    held = sum(each.passed and bool(each.approval_reasons) for _, each in dry_run.simulations)
    tally = {
        "would pass": len(dry_run.simulations) - len(failed) - held,
        "would be held for approval": held,
        "would fail": len(failed),
        "not simulated": len(plan.rows_in("new")) - len(dry_run.simulations) + in_doubt,
        "paid earlier": len(plan.rows_in("paid")),
    }
    counts = ", ".join(f"{count:,} {label}" for label, count in tally.items() if count)
    code = Exit.SUCCEEDED if dry_run.passed else Exit.UNKNOWN if in_doubt else Exit.FAILED
    summary = f"Dry run of {counted(len(plan.rows), 'row')}: {counts}. Nothing was sent."
    page.prose(summary, TONES[code.name.lower()])
    _show_earlier_dates(page, plan)
    if dry_run.obstacles:
        kinds = " and ".join(dry_run.obstacles)
        page.prose(f"The rows cannot all be paid together: see the warning above ({kinds}).")
    if failed or dry_run.obstacles:
        page.prose("Put that right, then try the dry run again.")
    elif plan.totals:
        page.prose("This command pays:")
        show_commands(invocation, page, [again])
    document = {"outcome": code.name.lower(), "plan": plan.to_dict(), "dry_run": dry_run.to_dict()}
    invocation.terminal.document(document)
    return code


def _show_earlier_dates(page: Page, plan: Plan) -> None:
    """Say when the paid rows were paid, since last month's batch name reads as done too."""
    tasks = (planned.task for planned in plan.rows if planned.state == "paid")
    if days := sorted({task.paid_at.date() for task in tasks if task and task.paid_at}):
        when = f"on {days[0]}" if len(days) == 1 else f"from {days[0]} to {days[-1]}"
        page.prose(f"The earlier payments were recorded {when}, and were not made again.")


def _as_json(invocation: Invocation, result: RowResult, again: str) -> dict[str, Any]:
    fields = result.to_dict()
    if isinstance(result.outcome, Unknown):
        fields["next_commands"] = next_commands(invocation, result.outcome, again)
    return fields


def _has_work_left(payout: Payout) -> bool:
    """Tell whether running the same file again could pay or settle more rows."""
    return any(
        planned.state in ("new", "unresolved") and not isinstance(result.outcome, Succeeded)
        for planned, result in zip(payout.plan.rows, payout.results, strict=True)
    )


def _label(outcome: Outcome | None) -> str:
    if isinstance(outcome, Succeeded):
        return "paid earlier" if outcome.paid_earlier else "paid"
    if is_held(outcome):
        return "held for approval"
    return "not sent" if outcome is None else outcome.outcome


def _payment(file: PayoutFile, row: PayoutRow) -> str:
    transfer = row.transfer
    return f"{format_amount(transfer.amount)} {file.asset_name(transfer)} to {transfer.recipient}"


def _show_failures(
    invocation: Invocation,
    file: PayoutFile,
    failures: Iterable[tuple[PayoutRow, Failed | Simulation]],
    verb: str,
) -> None:
    """Print one message for all the rows that failed for the same reason."""
    page, by_reason = invocation.terminal.out, defaultdict(list)
    for row, failure in failures:
        by_reason[failure.reason].append((row, failure))
    for group in by_reason.values():
        row, first = group[0]
        lines = describe_lines([row.line for row, _ in group]).capitalize()
        if len(group) > 1:
            page.prose(f"{lines} {verb} for the same reason.", "bad")
        page.prose(_payment(file, row), "bad", label=f"Line {row.line} {verb}: ")
        _show_cause(page, first)
        if isinstance(first, Failed) and (refusal := after_refusal(invocation, first)):
            page.prose(refusal[0], label="  ")
            show_commands(invocation, page, refusal[1])
        page.line()


def _show_unknown(
    invocation: Invocation, file: PayoutFile, row: PayoutRow, outcome: Unknown, again: str
) -> None:
    page = invocation.terminal.out
    page.prose(_payment(file, row), "warning", label=f"Line {row.line} unknown: ")
    _show_cause(page, outcome)
    commands = next_commands(invocation, outcome, again)
    if len(commands) > 1:
        page.prose("Look at the wallet's history, then run one of these:", label="  ")
    if commands != [again]:
        show_commands(invocation, page, commands)
    page.line()


def _show_cause(page: Page, result: Failed | Unknown | Simulation) -> None:
    page.prose(result.message, label="  ")
    if result.detail:
        page.prose(result.detail, label="  Detail: ")
    if not isinstance(result, Simulation) and result.explorer_link:
        page.line(f"  {result.explorer_link}")
