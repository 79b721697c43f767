"""Moved."""

from .policy import QUOTES as QUOTES
from .policy import check_unquoted as check_unquoted
