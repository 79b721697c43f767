"""The pages about payments: search, one task, settling an unknown, the books and the budgets."""

import io
import tempfile
from collections.abc import Iterator
from datetime import date
from typing import IO, Any, Literal

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from keeperhub_async.export import export_rows, write_csv
from keeperhub_core import ConfigurationError, ResolutionRefused, Task
from keeperhub_core._shared import CHAINS, quote_value

from ._templates import link
from ._todo import budgets_for, read_item
from ._visit import Visit

_STATUS_SECONDS = 10
_SETTLING_SECONDS = 45
_CHUNK_BYTES = 2**16
_DECLARATIONS: dict[str, Literal["paid", "unpaid"]] = {"paid": "paid", "unpaid": "unpaid"}


def search(visit: Visit) -> Response:
    filters = _filters(visit)
    page = visit.journal.search(visit.query("q"), after=visit.query("after"), **filters)
    return visit.render("payments.html", page=page, filters=filters, chains=CHAINS)


def show(visit: Visit, refusal: ResolutionRefused | None = None) -> Response:
    task_id, outcome = visit.query("id"), None
    task = visit.journal.show(task_id)
    if task and task.state == "unresolved" and visit.site.hub:
        outcome = visit.hub.status(task_id=task_id, deadline=_STATUS_SECONDS)
        task = visit.journal.show(task_id)  # Reading the status may have settled it.
    if task is None:
        raise HTTPException(404, "The journal has no such payment.")
    item = read_item(visit, task) if _can_be_decided(task) else None
    budgets = budgets_for(visit, [item]) if item else []
    return visit.render(
        "task.html",
        status=409 if refusal else 200,
        task=task,
        outcome=outcome,
        refusal=refusal,
        item=item,
        budgets=budgets,
    )


def _can_be_decided(task: Task) -> bool:
    """An approved payment can be rejected until it is sent, and a rejection can be lifted."""
    return task.state in ("held", "queued") or bool(task.approval and task.approval.rejected_by)


def settle(visit: Visit) -> Response:
    task_id = visit.query("id")
    try:
        outcome = visit.hub.resolve(
            task_id,
            note=visit.field("note"),
            execution_id=visit.field("execution") or None,
            declare=_DECLARATIONS.get(visit.field("declare")),
            transaction_hash=visit.field("hash") or None,
            by=visit.person,
            deadline=_SETTLING_SECONDS,
        )
    except ResolutionRefused as refusal:
        return show(visit, refusal)
    return visit.redirect(link("/payments/task", id=task_id), outcome.message)


def download(visit: Visit) -> Response:
    """The books are written whole first, so that a failure cannot pass for a shorter file."""
    rows = export_rows(visit.journal, **_filters(visit))
    file = tempfile.TemporaryFile()  # noqa: SIM115 (``_chunks`` closes it.)
    # With a byte order mark, Excel reads payees' names as UTF-8.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    write_csv(rows, text)
    text.detach()
    headers = {
        "Content-Disposition": 'attachment; filename="books.csv"',
        "Content-Length": str(file.tell()),
    }
    return StreamingResponse(_chunks(file), media_type="text/csv", headers=headers)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _filters(visit: Visit) -> dict[str, Any]:
    """Return the arguments that ``search`` and ``export_rows`` have in common."""
    names = {name: visit.query(name) or None for name in ("state", "chain", "batch")}
    return names | {name: _day(visit.query(name)) for name in ("since", "until")}


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise ConfigurationError(f"{quote_value(text)} is not a day such as 2027-01-31.") from None


def budgets(visit: Visit) -> Response:
    journal = visit.journal
    return visit.render(
        "budgets.html", budgets=journal.budgets(), spending=journal.spending_by_day()
    )


def pause(visit: Visit) -> Response:
    # The person signed in through this journal, so it is not a mistyped one, even if it is empty.
    visit.journal.pause(note=visit.field("note") or None, by=visit.person, allow_empty=True)
    return visit.redirect("/budgets", "You paused sending.")


def unpause(visit: Visit) -> Response:
    current = visit.journal.paused()
    if current and current.since.isoformat() != visit.field("since"):
        message = "Sending has been paused again since your page was loaded. Look at it again."
        return visit.render("refused.html", status=409, message=message)
    visit.journal.unpause()
    return visit.redirect("/budgets", "You lifted the pause.")
