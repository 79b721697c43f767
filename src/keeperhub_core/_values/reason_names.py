"""The type of a ``reason`` field, which lets a type checker catch a misspelt comparison.

Type checkers cannot compute a ``Literal``, so they read the stub beside this file. After adding a
reason, write the stub again with ``python -m tests.keeperhub_core.test_reason_names``.
"""

from typing import Literal

from .reasons import Reason

# Both ``== Reason.DEADLINE`` and ``== "deadline"`` must type-check.
ReasonName = Literal[*Reason, *(each.value for each in Reason)]


def as_reason(text: str) -> ReasonName:
    """Return the member of ``Reason``. Other text, as from a newer release, is kept as it is."""
    try:
        return Reason(text)
    except ValueError:
        return text


def as_optional_reason(text: str | None) -> ReasonName | None:
    return None if text is None else as_reason(text)
