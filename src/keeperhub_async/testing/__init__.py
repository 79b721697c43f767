"""A stand-in for KeeperHub on loopback, for tests that need no account and no money."""

from keeperhub_core.testing import ContractContext, ExecutedCall, Fault, Payment, Revert

from ._sandbox import Sandbox

__all__ = ["ContractContext", "ExecutedCall", "Fault", "Payment", "Revert", "Sandbox"]
