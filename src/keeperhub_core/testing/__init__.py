"""A model of the KeeperHub service: no I/O, and a clock that only its user moves.

It shares no code with the client, so that the two cannot agree on a mistake. To reach it
over HTTP, use ``keeperhub_async.testing.Sandbox``.
"""

from ._faults import Fault
from ._http import Delivery, Request
from ._ledger import Payment
from ._service import Service

__all__ = ["Delivery", "Fault", "Payment", "Request", "Service"]
