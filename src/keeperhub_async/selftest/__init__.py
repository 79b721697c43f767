"""Checks the assumptions behind the SDK's guarantees against a real KeeperHub, on a testnet.

``keeperhub selftest`` is the command for it. See docs/guides/selftest.md.
"""

from ._checks import NOT_CHECKED, CheckResult
from ._plan import Plan
from ._run import Report, SelfTest, replay

__all__ = ["NOT_CHECKED", "CheckResult", "Plan", "Report", "SelfTest", "replay"]
