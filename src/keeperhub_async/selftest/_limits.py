"""Holds the self-test to the journal's pause and to the limits, although it stores no task."""

from collections.abc import Callable

from keeperhub_core import (
    Chain,
    ConfigurationError,
    ContractCall,
    JournalError,
    Limits,
    Reason,
    Simulation,
    Transfer,
)
from keeperhub_core._shared import NATIVE, USDC

from .._client.journal_client import JournalClient
from .._client.sync_client import KeeperHub
from ._plan import Plan

_PAUSED = "A person has paused new sends."


class Permissions:
    """Says why the self-test may not send. ``open_client`` makes a client that has the limits."""

    def __init__(
        self, chain: Chain, journal: JournalClient, open_client: Callable[[], KeeperHub]
    ) -> None:
        self._chain = chain
        self._journal = journal
        self._open_client = open_client

    def allow_usdc(self) -> bool:
        """Return whether every set of limits lets USDC be paid."""
        lists = (limits.allowed_tokens for limits in self._all_limits())
        return all(tokens is None or tokens & {USDC, self._chain.usdc} for tokens in lists)

    def objection_to_dust(self, plan: Plan) -> str | None:
        """Check the transfers as one payment of their total."""
        if plan.problem or not plan.recipient:
            return None
        dust = Transfer(
            task_id=f"selftest-{plan.run_id}",
            chain=self._chain,
            recipient=plan.recipient,
            amount=plan.total,
            token=plan.token or NATIVE,
        )
        return _PAUSED if self._journal.paused() else self._objection(dust)

    def objection_to_send(self, plan: Plan, is_call: bool) -> str | None:
        """Check one send, since a pause can begin during the run."""
        try:
            if self._journal.paused():
                return _PAUSED
            if not (is_call and plan.contract and plan.payer and self._all_limits()):
                return None
            call = ContractCall(
                task_id=f"selftest-{plan.run_id}-call",
                chain=self._chain,
                contract=plan.contract,
                function="balanceOf(address)",
                args=[plan.payer],
            )
            return self._objection(call)
        except ConfigurationError as error:  # A ContractCall needs the contracts extra.
            return f"The call cannot be checked against the limits. {error}"
        except JournalError as error:
            return f"The journal, which may hold a pause, cannot be read. {error}"

    def _all_limits(self) -> list[Limits]:
        return [*filter(None, [self._journal.limits]), *self._journal.stored_limits()]

    def _objection(self, operation: Transfer | ContractCall) -> str | None:
        if not self._all_limits():
            return None
        with self._open_client() as hub:
            return _objection_in(hub.simulate(operation))


def _objection_in(simulation: Simulation) -> str | None:
    # The self-test has fresh task ids, so no outside run can have paid them.
    if not simulation.passed and simulation.reason != Reason.OUTSIDE_PAYMENT:
        return simulation.message
    if simulation.approval_reasons:
        return f"It cannot wait for approval. {' '.join(simulation.approval_reasons)}"
    return None
