"""Each file in reports/ is a saved `keeperhub selftest --report`, replayed as a regression case.

To add a case, put the file there, and correct any status in its `checks` that was wrong.
sandbox_with_a_fast_clock.json came from the sandbox, and not from the live service.
"""

import json
from pathlib import Path

import pytest

from keeperhub_async.selftest import replay

REPORTS = sorted(Path(__file__).with_name("reports").iterdir())


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_a_saved_report_gives_the_results_that_it_records(path):
    saved = json.loads(path.read_text("utf-8"))
    replayed = {check.name: check.status for check in replay(saved).checks}
    expected = {check["name"]: check["status"] for check in saved["checks"]}
    assert replayed.items() >= expected.items()
