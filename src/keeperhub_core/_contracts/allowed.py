"""Moved."""

from .._values.contracts.allowed import AllowedCall as AllowedCall
