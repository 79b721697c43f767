"""Moved."""

from .._wire.replies import NoReply as NoReply
from .._wire.replies import Reply as Reply
