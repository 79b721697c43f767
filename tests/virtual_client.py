"""The former name of the client in tests/harness."""

from tests.harness.client import VirtualClient as VirtualHub

__all__ = ["VirtualHub"]
