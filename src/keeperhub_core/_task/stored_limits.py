"""The stored format of ``Limits``.

A document lists every limit, even one at its default. So a key that damage has removed or changed
is noticed, as is one that a newer release has added, and neither can loosen a limit.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from .._values.budgets import Budget, CountLimit
from .._values.chains import Chain
from .._values.contracts.allowed import AllowedCall
from .._values.errors import JournalError
from .._values.limits import Limits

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
        raise JournalError(f"The limits in the journal are corrupt ({error!r}).") from error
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
