"""Moved."""

from .._values.contracts.argument_text import parse_argument as parse_argument
