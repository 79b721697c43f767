"""Recomputes what a journal should have stored beside a document."""

from .codec import decode, encode
from .storage import Row


def read_row(document: str) -> Row:
    """Return the row for a stored document. Raises ``JournalError`` if it cannot be read."""
    return encode(decode(document))
