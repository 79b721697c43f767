"""The sandbox's reference page gives each fault the outcome that it really leads to."""

import re

import pytest

from keeperhub_core import Succeeded
from keeperhub_core.testing import Fault
from tests.harness.client import VirtualClient
from tests.harness.driver import Driver
from tests.paths import ROOT
from tests.support import invoice


def what_happens(fault):
    """Return the last two cells of the fault's row."""
    driver, cells = Driver(), []
    driver.service.inject(fault)
    for wait in (0, 3600):
        driver.service.advance(wait)
        outcome = VirtualClient(driver).transfer(invoice())
        reason = "" if isinstance(outcome, Succeeded) else f" `{outcome.reason}`"
        cells.append(type(outcome).__name__ + reason)
    return [", then ".join(dict.fromkeys(cells)), str(len(driver.service.payments))]


@pytest.mark.parametrize("fault", Fault)
def test_the_table_of_faults_is_true(fault):
    page = (ROOT / "docs/reference/sandbox.md").read_text("utf-8")
    (row,) = re.findall(rf"^\| `{fault.name}` \| .+? \| (.*) \|$", page, re.MULTILINE)
    assert row.split(" | ") == what_happens(fault)
