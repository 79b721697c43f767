"""A model of the KeeperHub service, with no I/O and a clock that only its user moves.

The model shares no code with the client, so the two cannot agree on a mistake. To reach it over
HTTP, use ``keeperhub_async.testing.Sandbox``. To settle on a chain of your own, implement
``Ledger``.
"""

from ._abi import encode_call
from ._chains import NATIVE, NETWORKS
from ._contracts import ContractContext, Revert
from ._faults import Fault, RequestKind
from ._http import Delivery, Request
from ._ledger import (
    GAS_STATION,
    Asset,
    ChainReceipt,
    ExecutedCall,
    Failure,
    Ledger,
    LedgerUnavailable,
    Payment,
    SimulatedResult,
    Transaction,
)
from ._service import Amount, Service
from ._state import Execution

__all__ = [
    "GAS_STATION",
    "NATIVE",
    "NETWORKS",
    "Amount",
    "Asset",
    "ChainReceipt",
    "ContractContext",
    "Delivery",
    "ExecutedCall",
    "Execution",
    "Failure",
    "Fault",
    "Ledger",
    "LedgerUnavailable",
    "Payment",
    "Request",
    "RequestKind",
    "Revert",
    "Service",
    "SimulatedResult",
    "Transaction",
    "encode_call",
]
