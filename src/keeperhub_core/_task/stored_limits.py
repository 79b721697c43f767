"""The stored format of ``Limits``, and the limits that a journal keeps for all of its clients.

A document lists every limit, even one at its default. So a key that damage has removed or changed
is noticed, as is one that a newer release has added, and neither can loosen a limit.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from .._values.budgets import Budget, CountLimit
from .._values.chains import Chain
from .._values.contracts.allowed import AllowedCall
from .._values.errors import ConfigurationError, JournalError
from .._values.limits import Limits, LimitsChange
from .._values.policy import check_note
from .._values.time import as_datetime
from .storage import LIMITS_FACT, NO_LIMITS, UseJournal

HISTORY_FACT = "limits history"
"""It has one line of JSON for each change. No check depends on it."""

_FORMAT = 1


def encode_limits(limits: Limits) -> str:
    """Return the document. It leaves out ``approve``, since a function cannot be stored."""
    return json.dumps({"format": _FORMAT, **limits.to_dict()}, separators=(",", ":"))


@lru_cache(maxsize=64)  # Each send reads the same documents, which may list many addresses.
def decode_limits(document: str) -> Limits:
    """Return the stored limits, or raise ``JournalError`` if they are corrupt or too new."""
    try:
        fields = json.loads(document)
        if fields.pop("format") <= _FORMAT:
            limits = _restore(fields)
            if limits.to_dict().keys() != fields.keys():
                raise ValueError("a limit is missing")
            return limits
    except Exception as error:  # Damaged bytes can make the decoder raise almost anything.
        raise JournalError(
            f"The limits in the journal are corrupt ({error!r}); set them again."
        ) from error
    raise JournalError("A newer keeperhub-sdk wrote the journal's limits; upgrade to read them.")


def _restore(fields: Mapping[str, Any]) -> Limits:
    chains = fields["chains"]
    objects = {
        "chains": None if chains is None else [Chain(**each) for each in chains],
        "budgets": [Budget(**each) for each in fields["budgets"]],
        "ask_above_total": [Budget(**each) for each in fields["ask_above_total"]],
        "count_limits": [CountLimit(**each) for each in fields["count_limits"]],
        "calls": [_restore_call(**each) for each in fields["calls"]],
    }
    return Limits(**{**fields, **objects})


def _restore_call(contract: str, function: str, chain: Any, ask: bool) -> AllowedCall:
    """The signature is not parsed again, so a client that makes no calls needs no eth-abi."""
    call = AllowedCall.__new__(AllowedCall)
    call.__attrs_init__(contract, function, chain and Chain(**chain), ask)
    return call


def readable_limits(documents: Iterable[str]) -> Iterator[Limits]:
    """Yield the limits that can be read. ``LimitCheck`` refuses every send if any cannot."""
    for document in documents:
        with contextlib.suppress(JournalError):
            yield decode_limits(document)


def set_limits_command(
    limits: Limits | None, *, by: str, note: str | None, now: float, timeout: float
) -> UseJournal:
    """Return the command that replaces or removes a scope's limits, and records who did."""
    if not isinstance(limits, Limits | None):
        raise ConfigurationError(f"limits must be a Limits, not {type(limits).__name__}")
    if limits and limits.approve:
        raise ConfigurationError(
            "Limits.approve is a function, which a journal cannot store. Use ask_above, or give "
            "the function to each client."
        )
    document = encode_limits(limits) if limits else None
    note = check_note("note", note) if note else None
    change = {"limits": document, "by": check_note("by", by), "at": now, "note": note}
    return UseJournal(
        task_id=None,
        timeout=timeout,
        write_facts={LIMITS_FACT: document or NO_LIMITS},
        append_facts={HISTORY_FACT: json.dumps(change) + "\n"},
    )


def read_limits_history(history: str) -> list[LimitsChange]:
    """Return the changes that ``HISTORY_FACT`` holds, or raise ``JournalError``."""
    try:
        return [
            LimitsChange(
                limits=None if change["limits"] is None else decode_limits(change["limits"]),
                by=change["by"],
                at=as_datetime(change["at"]),
                note=change["note"],
            )
            for change in map(json.loads, history.splitlines())
        ]
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise JournalError("The history of the journal's limits is corrupt.") from error
