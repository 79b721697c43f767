"""A new payout: its upload, its plan or its problems, its submission and its progress.

The console keeps no upload. Each page carries the file in its forms, and every step reads it anew.
"""

import base64
import contextlib
import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

import attrs
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import Response

from keeperhub_async.payouts import Payout
from keeperhub_core import ConfigurationError, InvalidTransfer, LookupFailed
from keeperhub_core._shared import CHAINS, total
from keeperhub_core.payouts import InvalidPayouts, PayoutRefused, Plan, PlannedRow, Problem
from keeperhub_core.payouts._shared import CURE_FLAG, FIELDS, MAX_BYTES

from ._templates import link
from ._visit import Visit

_LABELS = {"--batch": "Name", "--chain": "Network", "--token": "Token"}
_PLACEHOLDER = "HEADER"
"""What a cure says where it cannot suggest a column."""


@attrs.frozen
class Choice:
    """One way of reading a file. The reader's cures name these as the command's flags."""

    flag: str
    field: str = ""
    value: str = ""

    @classmethod
    def from_cure(cls, flag: re.Match[str]) -> "Choice":
        value = (flag["value"] or "").removesuffix(".").strip('"')  # It may end a sentence.
        return cls(flag["name"], flag["field"] or "", value)

    @classmethod
    def from_form(cls, text: str) -> "Choice":
        with contextlib.suppress(ValueError, TypeError):
            return cls(*map(str, json.loads(text)))
        raise HTTPException(400, "The form cannot be read.")

    @property
    def form_value(self) -> str:
        return json.dumps(attrs.astuple(self))

    def __str__(self) -> str:
        if self.value == _PLACEHOLDER:
            return f"{self.field.capitalize()} column"
        return {
            "column": f"Read the {self.field} from column {self.value}",
            "ignore-column": f"Ignore column {self.value}",
            "sheet": f"Read sheet {self.value}",
            "allow": f"I have checked this: {self.value.replace('_', ' ')}",
        }.get(self.flag, "Round amounts down")


@attrs.frozen
class Upload:
    """A file, and everything that the person has said about how to read it."""

    name: str = ""
    data: bytes = b""
    batch: str = ""
    chain: str = ""
    token: str = ""
    choices: tuple[Choice, ...] = ()

    @classmethod
    def from_form(cls, visit: Visit) -> "Upload":
        file = visit.form.get("file")
        choices = [Choice.from_form(each) for each in visit.fields("choice")]
        choices += [Choice("column", each, visit.field(f"column_{each}")) for each in FIELDS]
        choices = [each for each in choices if each.value or each.flag == "round-down"]
        if isinstance(file, UploadFile) and file.filename:
            name, data = file.filename, file.file.read(MAX_BYTES + 1)
            choices = [each for each in choices if each.flag != "allow"]  # It is another file.
        else:
            try:
                name, data = visit.field("name"), base64.b64decode(visit.field("data"))
            except ValueError:
                raise HTTPException(400, "The form cannot be read.") from None
        # A later choice of a field's column replaces an earlier one.
        latest = {(each.flag, each.field or each.value): each for each in choices}
        batch, chain, token = map(visit.field, ("batch", "chain", "token"))
        return cls(name, data, batch, chain, token, tuple(latest.values()))

    @property
    def encoded(self) -> str:
        return base64.b64encode(self.data).decode()

    def prepare(self, visit: Visit) -> Payout:
        def values(flag: str) -> list[str]:
            return [each.value for each in self.choices if each.flag == flag]

        return Payout.prepare(
            visit.hub,
            self.data,
            batch=self.batch,
            chain=self.chain,
            token=self.token or None,
            columns={each.field: each.value for each in self.choices if each.flag == "column"},
            ignore_columns=values("ignore-column"),
            round_down=bool(values("round-down")),
            sheet=next(reversed(values("sheet")), None),
            allow=values("allow"),
        )


def new(visit: Visit) -> Response:
    return _page(visit, Upload())


def plan(visit: Visit) -> Response:
    return _plan_or_submit(visit, seen=None)


def submit(visit: Visit) -> Response:
    return _plan_or_submit(visit, seen=visit.field("seen"))


def progress(visit: Visit) -> Response:
    batch, journal = visit.query("batch"), visit.journal
    if not any((counts := journal.count(batch=batch)).values()):
        raise HTTPException(404, "The journal has no such payout")
    page = journal.search(batch=batch, limit=100)
    return visit.render("progress.html", batch=batch, counts=counts, page=page)


def _plan_or_submit(visit: Visit, seen: str | None) -> Response:
    """Submit the payout if its plan is still the one that the person has ``seen``."""
    upload = Upload.from_form(visit)
    try:
        payout = upload.prepare(visit)
        if seen != (digest := _digest(payout.plan)):
            return _plan_page(visit, upload, payout.plan, digest, has_changed=bool(seen))
        payout.submit(hold=True, by=visit.person)
    except InvalidPayouts as error:
        return _page(visit, upload, error.problems)
    except (PayoutRefused, ConfigurationError, InvalidTransfer, LookupFailed) as error:
        return _page(visit, upload, [Problem(cause=str(error), cure="")])
    notice = "You submitted the payout. Each row is paid once other people have approved it."
    return visit.redirect(link("/payouts/progress", batch=upload.batch), notice)


def _digest(plan: Plan) -> str:
    payments = [planned.row.transfer.idempotency_key for planned in plan.rows]
    return hashlib.sha256(" ".join(payments).encode()).hexdigest()


def _standing(planned: PlannedRow) -> str:
    """Return a row's state in the plan, with the kinds of ``new`` row told apart."""
    task = planned.task
    if planned.state != "new" or not task:
        return planned.state
    if planned.approval == "rejected":
        is_same = task.operation.idempotency_key == planned.row.transfer.idempotency_key
        return "rejected" if is_same else "corrected"
    return "submitted" if task.submitted_at else "new"


def _plan_page(
    visit: Visit, upload: Upload, plan: Plan, digest: str, *, has_changed: bool
) -> Response:
    """The count and the totals are those of the rows that submitting would add."""
    rows = [(planned, _standing(planned)) for planned in plan.rows]
    new = [planned.row.transfer for planned, standing in rows if standing in ("new", "corrected")]
    sums = [
        {"asset": each.asset, "amount": total(t.amount for t in new if t.token == each.token)}
        for each in plan.totals
    ]
    shown = {"rows": rows, "new": new, "sums": [each for each in sums if each["amount"]]}
    return _page(visit, upload, (), plan=plan, digest=digest, has_changed=has_changed, **shown)


def _page(visit: Visit, upload: Upload, problems: Iterable[Problem] = (), **plan: Any) -> Response:
    problems = list(problems)
    flags = (flag for each in problems for flag in CURE_FLAG.finditer(each.cure or each.cause))
    offered = (each for each in map(Choice.from_cure, flags) if each.value != _PLACEHOLDER)
    return visit.render(
        "payout.html",
        status=422 if problems else 200,
        upload=upload,
        problems=problems,
        choices=dict.fromkeys((*upload.choices, *offered)),
        in_form_words=_in_form_words,
        chains=CHAINS,
        fields=FIELDS,
        **{"plan": None} | plan,
    )


def _in_form_words(text: str) -> str:
    """Rewrite a message so that it names the form's controls, and not the command's flags."""
    text = re.sub(r" \(in Python, [^)]*\)", "", text)
    text = re.sub(r"\b(add|pass) (?=--)", "use ", text)
    text = CURE_FLAG.sub(lambda flag: f"“{Choice.from_cure(flag)}”", text)
    for flag, label in _LABELS.items():
        text = text.replace(flag, f"“{label}”")
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")
