"""The keys under which a journal indexes a task, so that its look-alikes can be found at once.

Each key is a hash of the payment and of one more thing, such as the numbers in the task's name. So
a search reads only the equal tasks that share that thing, however many others there are. The keys
are stored: a change to how they are made needs a migration. ``_limits/look_alikes.py`` uses them.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self, TypeAlias

import attrs

from .._operations.base import Operation
from .._values.amounts import format_amount
from .._values.chains import is_testnet
from .._values.contracts.call import ContractCall, is_token_transfer
from .._values.transfer import NATIVE, USDC
from .record import Record
from .storage import Summary

Standing: TypeAlias = Literal["paid", "paid row", "unresolved", "held", "approved", "rejected"]

ROW_ID = re.compile(r"(?P<batch>[a-z0-9._-]+):(?P<chain>[0-9]+):(?:ref:(?P<reference>.*)|to:)")
"""Matches the start of the task id of a payout's row."""
CORRECTED = "corrected"
"""The key of every task that has ``corrected_from``. Each took a person's rejection, so they are
few, and one task can have several payments to be found by."""
_NUMBER_OR_WORD = re.compile(r"\d+|[^\W\d_]+")
_INVISIBLE = ("Cf", "Mn")


@attrs.frozen
class Name:
    """A name as its numbers and words, whatever its case, punctuation and Unicode form."""

    parts: tuple[int | str, ...]

    @classmethod
    def of(cls, text: str) -> Self:
        if not text.isascii():
            composed = unicodedata.normalize("NFKC", text)
            text = "".join(c for c in composed if unicodedata.category(c) not in _INVISIBLE)
        parts = _NUMBER_OR_WORD.findall(text.casefold())
        return cls(tuple(int(part) if part.isdecimal() else part for part in parts))

    @property
    def numbers(self) -> list[int]:
        return [part for part in self.parts if isinstance(part, int)]

    @property
    def words(self) -> list[str]:
        return [part for part in self.parts if isinstance(part, str)]

    def looks_like(self, other: Self) -> bool:
        """Whether the numbers are the same, and the words of one begin the words of the other."""
        return self.numbers == other.numbers and (self._begins(other) or other._begins(self))

    def differs_only_in_numbers(self, other: Self) -> bool:
        """Whether the two belong to one series, as ``daily-30`` and ``daily-31`` do."""
        return self.parts != other.parts and self._pattern == other._pattern

    def _begins(self, other: Self) -> bool:
        """Each word needs one of its own, or the month "mar" would match the payee "maria"."""
        unmatched = other.words
        for word in sorted(self.words, key=len, reverse=True):
            if not (match := next((each for each in unmatched if each.startswith(word)), None)):
                return False
            unmatched.remove(match)
        return True

    @property
    def _pattern(self) -> list[str | None]:
        return [part if isinstance(part, str) else None for part in self.parts]


@attrs.frozen
class Names:
    """The names by which a task is compared. Only a payout's row has more than the first."""

    full: Name
    """The task id, or a row's batch and reference together."""
    batch: str | None = None
    reference: Name | None = None
    invoice: Name | None = None

    @classmethod
    def of(cls, task_id: str, invoice: str | None) -> Self:
        if not (row := ROW_ID.match(task_id)):
            return cls(Name.of(task_id))
        batch, text = row["batch"], row["reference"]
        reference = Name.of(text) if text else None
        is_invoice = reference and reference.parts[:1] in (("inv",), ("invoice",))
        return cls(
            full=Name.of(f"{batch} {text or ''}"),
            batch=batch,
            reference=reference,
            invoice=Name.of(invoice) if invoice else reference if is_invoice else None,
        )


def payment_of(operation: Operation) -> str:
    """Return a hash that equal operations share, whatever their task ids."""
    value, spending = operation.value, operation.spending
    has_amount = spending.is_amount_known  # It is not known until a token's decimals are read.
    if isinstance(value, ContractCall) and not (is_token_transfer(value) and has_amount):
        return _hash(value.transaction_digest)
    chain, amount = value.chain, format_amount(spending.amount)
    # USDC, or a coin such as ETH, is one asset on every mainnet that has it.
    has_symbol = spending.asset == USDC or spending.token == NATIVE
    where = "mainnets" if has_symbol and not is_testnet(chain) else chain.id
    return _hash(where, spending.asset, spending.recipient, amount)


def equal_payments(operation: Operation) -> tuple[str, ...]:
    """Return each ``payment_of`` that an equal task may have, with its amount known or not."""
    value, payment = operation.value, payment_of(operation)
    same_call = _hash(value.transaction_digest) if isinstance(value, ContractCall) else payment
    return tuple(dict.fromkeys((payment, same_call)))


def state_key(payment: str, standing: Standing) -> str:
    return f"{payment}:{standing}"


def standing_of(task: Summary) -> str:
    return task.state_key.partition(":")[2]


def numbers_key(payment: str, name: Name | None) -> str:
    return _hash(payment, *name.numbers) if name else ""


def batch_key(payment: str, batch: str | None) -> str:
    return _hash(payment, batch) if batch else ""


def rejected_payments(record: Record) -> tuple[str, ...]:
    """Return ``corrected_from`` for a task that is being given other details."""
    if not record.is_rejected or record.repeats:  # A duplicate's original goes on holding others.
        return record.corrected_from
    return (*record.corrected_from, payment_of(record.operation))


def with_rejected_details(found: Iterable[Summary]) -> Iterator[Summary]:
    """Yield each task, and then each payment that it was corrected from as a rejected task.

    Only the latter keep ``corrected_key``, and none keeps ``corrected_from``.
    """
    for task in found:
        if not (payments := task.corrected_from.split()):
            yield task
            continue
        task = attrs.evolve(task, corrected_from="")
        yield attrs.evolve(task, corrected_key="")
        for payment in payments:
            key = state_key(payment, "rejected")
            yield attrs.evolve(task, state="failed", state_key=key, repeats="")


def indexed_fields(record: Record) -> dict[str, Any]:
    """Return the fields of ``Summary`` that the check reads."""
    names = Names.of(record.task_id, record.invoice)
    corrections = {
        "corrected_key": CORRECTED if record.corrected_from else "",
        "corrected_from": " ".join(record.corrected_from),
    }
    if not (standing := _standing(record, names)):
        return corrections
    payment, sends = payment_of(record.operation), record.sends
    is_sending = len(sends) == 1 and sends[0].ended is None
    return {
        **corrections,
        "state_key": state_key(payment, standing),
        "name_key": numbers_key(payment, names.full),
        "reference_key": numbers_key(payment, names.reference),
        "invoice_key": numbers_key(payment, names.invoice),
        "batch_key": batch_key(payment, names.batch),
        "invoice": record.invoice or "",
        "repeats": record.repeats or "",
        "attended_until": record.attended_until,
        "sending_from": (record.wallet or "") if is_sending else "",
    }


def _standing(record: Record, names: Names) -> Standing | None:
    decision = record.approval.state if record.approval else None
    match record.state:
        case "paid":
            return "paid row" if names.batch else "paid"
        case "unresolved":
            return "unresolved"
        case "held" | "queued" if decision:
            return "approved" if decision == "approved" else "held"
        case "failed" if decision == "approved" and record.repeats:
            return "approved"  # Its next attempt goes ahead even if its original is paid by then.
    return "rejected" if decision == "rejected" else None


def _hash(*parts: object) -> str:
    return hashlib.sha256("|".join(map(str, parts)).encode()).hexdigest()[:24]
