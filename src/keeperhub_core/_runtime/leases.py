"""Leases, by which the processes that share a journal take turns.

A lease only reduces contention. No rule about payments depends on who holds one.
"""

import json

import attrs


@attrs.frozen(kw_only=True)
class Lease:
    """A request to join a first-come, first-served queue, to stay in it, or to leave it.

    The first ``slots`` members of the queue hold the lease. A member that does not repeat its
    request within ``seconds`` is dropped, so a process that dies frees its place.
    """

    name: str
    """The queue's name, such as a wallet and a chain."""
    holder: str
    """An id that no other member of the queue uses."""
    seconds: float
    """How long the place is kept, by the journal's clock. Zero leaves the queue."""
    slots: int = 1

    def apply(self, queue: str | None, now: float) -> tuple[str, int]:
        """Return the queue after this request, and the value for ``Stored.ahead``.

        Args:
            queue: What this method last returned for the lease's name, or None.
            now: The journal's clock, in seconds.
        """
        try:
            # abs() drops a member even if the clock has been set far back since its request.
            members = {
                holder: (renewed_at, seconds)
                for holder, (renewed_at, seconds) in json.loads(queue or "{}").items()
                if abs(now - renewed_at) < seconds
            }
        except (ValueError, TypeError, AttributeError):
            members = {}  # A damaged queue starts again, so that it cannot block every send.
        if self.seconds <= 0:
            members.pop(self.holder, None)
            return json.dumps(members), 0
        members[self.holder] = (now, self.seconds)
        return json.dumps(members), max(list(members).index(self.holder) + 1 - self.slots, 0)
