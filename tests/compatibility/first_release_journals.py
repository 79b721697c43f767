"""Storage written against the first release, which knows none of the later fields.

Do not teach it any: it stands for code that users have already written.
"""

import threading

from keeperhub_async import Journal
from keeperhub_core import machine as m

SUMMARY_FIELDS = ("task_id", "state", "at", "chain_id", "recipient", "token", "asset", "amount")


class BudgetStore:
    """Answers ``UseJournal``, with ``spending_since`` as the first release's manual describes."""

    def __init__(self):
        self.documents, self.summaries, self.owners = {}, {}, {}

    def use(self, command):
        since = command.spending_since
        spending = tuple(
            m.Summary(**fields)
            for fields in self.summaries.values()
            if since is not None
            and (
                fields["state"] == "unresolved"
                or (fields["state"] == "paid" and fields["at"] > since)
            )
        )
        owners = {id: self.owners[id] for id in command.execution_ids if id in self.owners}
        document = self.documents.get(command.task_id)
        stored = m.Stored(document=document, spending=spending, owners=owners)
        row = command.change(stored) if command.change else None
        if row is None:
            return stored
        self.documents[command.task_id] = row.document
        self.summaries[command.task_id] = {
            name: getattr(row.summary, name) for name in SUMMARY_FIELDS
        }
        for execution_id in row.execution_ids:
            self.owners.setdefault(execution_id, command.task_id)
        return m.Stored(document=row.document, spending=spending, owners=owners)


class MinimalJournal(Journal):
    """A journal with only the three methods that the first release required."""

    def __init__(self):
        self.lock, self.stores, self.pins = threading.Lock(), {}, {}

    def use(self, scope, command):
        with self.lock:
            return self.stores.setdefault(scope, BudgetStore()).use(command)

    def page(self, scope, *, state, after, limit, timeout):
        with self.lock:
            store = self.stores.setdefault(scope, BudgetStore())
            return [
                store.documents[task_id]
                for task_id, summary in sorted(store.summaries.items())
                if task_id > after and state in (None, summary["state"])
            ][:limit]

    def pin(self, scope, name, value, *, timeout):
        with self.lock:
            if value is not None:
                self.pins.setdefault((scope, name), value)
            return self.pins.get((scope, name))
