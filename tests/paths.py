"""The folders that tests read from."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
"""Recorded replies and sample files, which are not distributed. Ask for them with ``need``."""
