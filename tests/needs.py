"""What some tests need beyond the ``test`` extra."""

import os

import pytest


def need(present, what):
    """Skip, saying why, where ``what`` is absent. CI sets REQUIRE_ALL, and there it fails."""
    if not present:
        if os.environ.get("REQUIRE_ALL"):
            pytest.fail(f"needs {what}", pytrace=False)
        pytest.skip(f"needs {what}", allow_module_level=True)
