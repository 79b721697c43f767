"""How people find tasks: by words, state, chain, batch and time, newest first."""

import math
import unicodedata
from collections.abc import Iterable

import attrs

from .._values.amounts import format_amount
from .record import Record
from .storage import Summary


def fold(texts: Iterable[str | None]) -> str:
    """Join texts in the form that searches compare, which ignores case and Unicode form."""
    text = unicodedata.normalize("NFKC", " ".join(filter(None, texts))).casefold()
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def search_text(record: Record) -> str:
    value, spending = record.operation.value, record.operation.spending
    paid = [record.payment.snapshot] if record.payment else []
    snapshots = (*(execution.snapshot for execution in record.executions), *paid)
    hashes = dict.fromkeys(each.hash for each in snapshots if each)
    addresses = (spending.recipient, getattr(value, "contract", None))
    amount = format_amount(spending.amount)
    in_cents = f"{spending.amount:.2f}" if amount[-2:-1] == "." else None  # 42.5 is shown as 42.50.
    return fold([record.task_id, value.payee, value.memo, in_cents or amount, *addresses, *hashes])


@attrs.frozen(kw_only=True)
class TaskQuery:
    """Selects tasks. Each field narrows the selection, unless it is left at its default."""

    words: tuple[str, ...] = ()
    """Each must be a part of the task's ``search_text``."""
    state: str | None = None
    chain_id: int | None = None
    prefix: str = ""
    """What the task's id starts with."""
    since: float = 0.0
    before: tuple[float, str] = (math.inf, "")
    """The task's time and id, as a pair, must sort before this. A next page starts here."""

    def matches(self, task: Summary) -> bool:
        """Return whether the query selects this task."""
        return (
            self.state in (None, task.state)
            and self.chain_id in (None, task.chain_id)
            and task.task_id.startswith(self.prefix)
            and (self.since, "") <= (task.at, task.task_id) < self.before
            and all(word in task.search_text for word in self.words)
        )
