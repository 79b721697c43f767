"""Moved."""

from .._task.storage import encode_pause as encode_pause
from .._task.storage import read_pause as read_pause
