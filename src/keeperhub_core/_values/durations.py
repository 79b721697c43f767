"""Moved."""

from .policy import Duration as Duration
from .policy import format_duration as format_duration
from .policy import parse_duration as parse_duration
