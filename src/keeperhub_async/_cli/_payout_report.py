"""What became of each row of a payout, as words and as JSON."""

from collections import Counter
from pathlib import Path
from typing import Any

from keeperhub_core import Failed, Outcome, Succeeded, Unknown
from keeperhub_core._payouts import PayoutRow
from keeperhub_core._values.outcomes import _as_json
from keeperhub_core.formatting import counted

from ._invocation import Invocation
from ._outcomes import TONES, amount_of, as_json, next_commands, show_commands
from ._payout_run import PayoutRun

_ORDER = ("paid", "paid earlier", "failed", "unknown", "not sent")


def results_of(invocation: Invocation, run: PayoutRun, again: str) -> list[dict[str, Any]]:
    results = []
    for row in (planned.row for planned in run.plan.rows):
        outcome = run.outcome_of(row)
        fields = _not_sent(row) if outcome is None else as_json(invocation, outcome, again)
        results.append({"line": row.line, "reference": row.reference, **fields})
    return results


def _not_sent(row: PayoutRow) -> dict[str, Any]:
    return {
        "outcome": "not_sent",
        "task_id": row.transfer.task_id,
        "transfer": _as_json(row.transfer),
        "message": "The run stopped before it paid this row.",
    }


def _word(outcome: Outcome | None) -> str:
    if isinstance(outcome, Succeeded):
        return "paid earlier" if outcome.paid_earlier else "paid"
    return "not sent" if outcome is None else outcome.outcome


def show_run(
    invocation: Invocation, run: PayoutRun, again: str, stopped: str | None, out: Path | None
) -> None:
    page, tally = invocation.terminal.out, Counter[str]()
    for row in (planned.row for planned in run.plan.rows):
        outcome = run.outcome_of(row)
        tally[_word(outcome)] += 1
        if isinstance(outcome, Failed | Unknown):
            _show_trouble(invocation, row, outcome, again)
    if stopped:
        page.prose(stopped, "warning", label="Stopped. ", hang=False)
    counts = ", ".join(f"{tally[word]:,} {word}" for word in _ORDER if tally[word])
    worst = "unknown" if tally["unknown"] or stopped else "failed" if tally["failed"] else None
    page.prose(f"{counted(tally.total(), 'row')}: {counts}.", TONES[worst or "succeeded"])
    if out:
        page.line(f"The results are in {out}")
    if stopped or run.has_work_left:
        page.prose("When you are ready, this goes on from here, and pays no row twice:")
        show_commands(invocation, page, [again])


def _show_trouble(
    invocation: Invocation, row: PayoutRow, outcome: Failed | Unknown, again: str
) -> None:
    page, word = invocation.terminal.out, outcome.outcome
    what = f"{amount_of(row.transfer)} to {row.transfer.recipient}"
    page.prose(what, TONES[word], label=f"Line {row.line} {word}: ")
    page.prose(outcome.message, label="  ")
    if outcome.detail:
        page.prose(outcome.detail, label="  Detail: ")
    if outcome.explorer_link:
        page.line(f"  {outcome.explorer_link}")
    if isinstance(outcome, Unknown):
        commands = next_commands(invocation, outcome, again)
        if len(commands) > 1:
            page.prose("Look at the wallet's history, then run one of these:", label="  ")
        if commands != [again]:
            show_commands(invocation, page, commands)
    page.line()
