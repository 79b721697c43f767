"""Notices when another run of a batch sends one of this run's payments under another task id.

A long run is planned once, at its start. If someone then renumbers the rows that it has not reached
and runs the edited file, the two runs have different task ids for the same payments.
"""

import time
from decimal import Decimal

from keeperhub_core import JournalError, Transfer
from keeperhub_core.machine import UseJournal
from keeperhub_core.payouts import PayoutFile
from keeperhub_core.payouts._shared import batch_of

from .._client.controls import TIMEOUT
from .._client.journal_client import JournalClient

_Payment = tuple[int, str, str, Decimal]
# The first read goes back this far, to allow for other machines' clocks.
_LOOK_BACK_SECONDS = 3600


def _payment(transfer: Transfer) -> _Payment:
    return transfer.chain.id, transfer.recipient, transfer.token, transfer.amount


class RivalPayments:
    """Follows the batch's sent payments that no row of the file accounts for."""

    def __init__(self, journal: JournalClient, file: PayoutFile) -> None:
        self._journal = journal
        self._batch = file.batch
        self._own = {row.transfer.task_id: _payment(row.transfer) for row in file.rows}
        self._task_ids: dict[_Payment, str] = {}
        self._since = time.time() - _LOOK_BACK_SECONDS

    def find(self, transfer: Transfer) -> str | None:
        """Return the id under which another run has sent the same payment, if there is one.

        It reads only the tasks that are unresolved, or were paid since the last call.
        """
        command = UseJournal(task_id=None, spending_since=self._since, timeout=TIMEOUT)
        if isinstance(stored := self._journal.use(command), JournalError):
            raise stored
        for each in stored.spending:
            payment = each.chain_id, each.recipient, each.token, each.amount
            if batch_of(each.task_id) == self._batch and self._own.get(each.task_id) != payment:
                self._task_ids[payment] = each.task_id
            if each.state == "paid":
                self._since = max(self._since, min(each.at, time.time()))
        return self._task_ids.get(_payment(transfer))
