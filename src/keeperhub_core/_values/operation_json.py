"""Moved."""

from .json_values import read_chain as read_chain
from .json_values import read_fields as read_fields
