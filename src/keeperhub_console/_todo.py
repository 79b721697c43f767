"""The front page: requests for approval, unknowns and outside payments, and decisions on them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import attrs
from starlette.exceptions import HTTPException
from starlette.responses import Response

from keeperhub_core import ApprovalRefused, ApprovalRequest, BudgetStatus, Task
from keeperhub_core._shared import counted, person_key
from keeperhub_core.payouts._shared import batch_of

from ._templates import totals
from ._visit import Visit

_REQUESTS_PER_PAGE = 100
_REQUESTS_PER_BATCH_PAGE = 500
_OTHERS_SHOWN = 20
_VERBS = {
    "approve": "approved",
    "pay": "approved",
    "reject": "rejected",
    "lift": "lifted your rejection of",
}


@attrs.frozen
class Item:
    """A request as one person sees it."""

    request: ApprovalRequest
    task: Task
    twin: Task | None
    """The task that it looks like."""
    person: str

    @property
    def state(self) -> str:
        return self.request.state_at(datetime.now(UTC))

    @property
    def is_own(self) -> bool:
        return person_key(self.person) in map(person_key, self.request.excluded_approvers)

    @property
    def is_approved_by_person(self) -> bool:
        return person_key(self.person) in (person_key(each.by) for each in self.request.approvals)

    @property
    def is_rejected_by_person(self) -> bool:
        return person_key(self.person) in map(person_key, self.request.rejected_by)

    @property
    def awaits_person(self) -> bool:
        return self.state == "waiting" and not (self.is_own or self.is_approved_by_person)

    @property
    def form_value(self) -> str:
        """Names the task, and everything on the screen that a decision on it rests on."""
        request, operation = self.request, self.request.operation
        shown = [request.fingerprint, operation.payee, operation.memo, request.look_alike]
        digest = hashlib.sha256(json.dumps([*shown, *request.reasons]).encode()).hexdigest()
        return f"{digest[:32]}:{quote(request.task_id)}"


def read_item(visit: Visit, task: Task | None) -> Item | None:
    """Return a task's request as it stands now, if it has one."""
    if not (task and (request := visit.journal.approval(task.task_id))):
        return None
    twin = visit.journal.show(request.repeats_task_id) if request.repeats_task_id else None
    return Item(request, task, twin, visit.person)


def budgets_for(visit: Visit, items: list[Item]) -> list[BudgetStatus]:
    """Return what is left now of the budgets that these requests would draw on."""
    spent = [item.request.spending for item in items if item.request.spending]
    recipient = spent[0].recipient if len(spent) == 1 else None
    tokens = {None, *(name for each in spent for name in (each.token, each.asset))}
    budgets = visit.journal.budgets(recipient=recipient)
    known = (each for each in budgets if each.left is not None)
    return [each for each in known if each.token in tokens and each.recipient in (None, recipient)]


def show(visit: Visit) -> Response:
    journal, batch = visit.journal, visit.query("batch") or None
    limit = _REQUESTS_PER_BATCH_PAGE if batch else _REQUESTS_PER_PAGE
    held = journal.search(state="held", batch=batch, after=visit.query("after"), limit=limit)
    items = list(filter(None, (read_item(visit, task) for task in held.tasks)))
    groups = _cards(visit, (item for item in items if item.state != "expired"))
    failed = journal.search(state="failed", batch=batch, limit=limit).tasks if batch else []
    rejected = (task for task in failed if task.approval and task.approval.rejected_by)
    outside = journal.outside_runs()
    return visit.render(
        "todo.html",
        batch=batch,
        held=held,
        groups=sorted(groups, key=lambda group: not group["rows"][0].awaits_person),
        rejected=_cards(visit, filter(None, (read_item(visit, task) for task in rejected))),
        expired=[item for item in items if item.state == "expired"],
        unknown=journal.search(state="unresolved", batch=batch, limit=_OTHERS_SHOWN),
        outside=outside[-_OTHERS_SHOWN:],
        more_outside=max(len(outside) - _OTHERS_SHOWN, 0),
    )


def _cards(visit: Visit, items: Iterable[Item]) -> list[dict[str, Any]]:
    return [
        {
            "rows": group,
            "totals": totals((i.request.operation.chain, i.request.spending) for i in group),
            "reasons": _shared_reasons(group),
            "budgets": budgets_for(visit, group),
        }
        for group in _grouped(items)
    ]


def _grouped(items: Iterable[Item]) -> list[list[Item]]:
    """Put together a batch's rows that are at the same stage. A look-alike is decided alone."""
    groups: dict[object, list[Item]] = defaultdict(list)
    for item in items:
        request = item.request
        batch = None if request.repeats_task_id else batch_of(request.task_id)
        rejection = request.rejected_by and (request.rejected_by, request.note)
        deciders = (*(each.by for each in request.approvals), rejection)
        is_submitted = item.task.submitted_at is not None
        stage = (deciders, request.approvals_needed, request.excluded_approvers, is_submitted)
        groups[(batch, stage) if batch else request.task_id].append(item)
    return [sorted(group, key=lambda item: item.task.task_id) for group in groups.values()]


def _shared_reasons(group: list[Item]) -> list[str]:
    first = group[0].request.reasons
    return [each for each in first if all(each in item.request.reasons for item in group)]


def decide(visit: Visit) -> Response:
    journal, decision, note = visit.journal, visit.field("decision"), visit.field("note") or None
    if decision not in _VERBS or not (values := dict.fromkeys(visit.fields("request"))):
        raise HTTPException(400, "The form names no decision.")
    if decision == "reject" and not note:
        raise ApprovalRefused("Nothing was rejected. Go back, and write a note that says why.")
    requests = []
    for value in values:
        item = read_item(visit, journal.show(unquote(value.partition(":")[2])))
        if not item or item.form_value != value:
            raise ApprovalRefused(
                "Nothing was recorded, because a payment has changed or been sent since your page "
                "was loaded. Look at it again."
            )
        requests.append(item.request)

    methods: dict[str, Callable[..., ApprovalRequest | None]] = {
        "approve": journal.approve,
        "pay": partial(journal.approve, pay=True),
        "reject": journal.reject,
        "lift": journal.withdraw_rejection,
    }
    record = methods[decision]
    refusals, states = [], set()
    for request in requests:
        try:
            after = record(
                request.task_id, fingerprint=request.fingerprint, by=visit.person, note=note
            )
            states.add(after.state if after else None)
        except ApprovalRefused as refusal:
            refusals.append(str(refusal))
    done = f"You {_VERBS[decision]} {counted(len(requests) - len(refusals), 'payment')}."
    if refusals:
        return visit.render("refused.html", status=409, message=done, details=refusals)
    if decision == "lift":
        done += " Someone else's rejection stands." if "rejected" in states else ""
    elif "waiting" in states:
        done += " Someone else must approve too."
    elif decision == "pay":
        done += f" A worker will pay {'it' if len(requests) == 1 else 'them'}."
    return visit.redirect("/", done)


def accept(visit: Visit) -> Response:
    visit.journal.accept_runs(visit.fields("run"), note=visit.field("note"), by=visit.person)
    return visit.redirect("/", "You accepted the outside payment as other work.")
