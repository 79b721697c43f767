"""An operation's ``payee`` and ``memo``: text for people, on which no decision depends."""

import re
from collections.abc import Mapping
from typing import Any

from .errors import InvalidTransfer
from .text import quote_value

MAX_PAYEE = 200
MAX_MEMO = 1000

_NAMES = ("payee", "memo", "labels_by_model")
_BREAKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


def parse_labels(payee: object, memo: object, by_model: object) -> dict[str, Any]:
    """Return the three fields in their canonical form, or raise ``InvalidTransfer``."""
    if not isinstance(by_model, bool):
        raise InvalidTransfer("labels_by_model", f"give True or False, not {quote_value(by_model)}")
    payee, memo = _parse("payee", payee, MAX_PAYEE), _parse("memo", memo, MAX_MEMO)
    return {"payee": payee, "memo": memo, "labels_by_model": by_model and bool(payee or memo)}


def _parse(name: str, value: object, limit: int) -> str | None:
    """A label is kept on one line, so that it cannot pass for another field of a request."""
    if value is None:
        return None
    if not isinstance(value, str):
        raise InvalidTransfer(name, f"give text, not {quote_value(value)}")
    if len(value) > limit:
        raise InvalidTransfer(name, f"it is over {limit:,} characters; shorten it")
    return _BREAKS.sub(" ", value).strip() or None


def labels_of(operation: object) -> dict[str, Any]:
    """Return those of the three fields that a ``Transfer`` or a ``ContractCall`` has set."""
    return {name: value for name in _NAMES if (value := getattr(operation, name))}


def labels_in(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that ``labels_of`` put into a dictionary."""
    return {name: data[name] for name in _NAMES if name in data}
