"""A model of the KeeperHub service: no I/O, and a clock that only its user moves.

It shares no code with the client, so that the two cannot agree on a mistake. To reach it
over HTTP, use ``keeperhub_async.testing.Sandbox``.
"""

from ._chains import NATIVE, NETWORKS
from ._faults import Fault, Kind
from ._http import Delivery, Request
from ._ledger import Asset, Failure, Ledger, LedgerDown, Mined, Order, Payment, Trial
from ._service import Amount, Service
from ._state import Execution

__all__ = [
    "NATIVE",
    "NETWORKS",
    "Amount",
    "Asset",
    "Delivery",
    "Execution",
    "Failure",
    "Fault",
    "Kind",
    "Ledger",
    "LedgerDown",
    "Mined",
    "Order",
    "Payment",
    "Request",
    "Service",
    "Trial",
]
