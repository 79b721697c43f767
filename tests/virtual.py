"""The former name of the driver in tests/harness."""

from tests.harness.driver import Driver as Virtual

__all__ = ["Virtual"]
