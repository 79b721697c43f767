"""A stand-in for KeeperHub on loopback, for tests that need no account and no money."""

from keeperhub_core.testing import Fault, Payment

from ._sandbox import Sandbox

__all__ = ["Fault", "Payment", "Sandbox"]
