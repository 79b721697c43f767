"""Changes a JSON document so that it is still JSON, which a change to its bytes seldom is."""

import json

_ODD_VALUES = (
    *(None, True, False, 0, 1, -1, 1.0, 2**256, 1e308, float("nan"), float("inf")),
    *([], {}, [None], [{}], [[]], {"reverted": True}, {"broadcastAttempted": False}),
    *("", "0", "1", "true", "false", "\ud800", "a\nb\x1b", "../x", "9" * 5000, "\u0663"),
    *("0x", "0x0", "0x1", "0x2", "0x" + "0" * 64, "0x" + "f" * 64, "0x" + "e" * 40),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z", "1970-01-01T00:00:01Z"),
    *("simulated", "pending", "running", "unconfirmed", "completed", "failed", "error"),
    *("success", "reverted", "safe_inner_failure", "not_found", "timeout"),
    *("idempotency_conflict", "idempotency_in_progress", "base", "solana"),
)
_REMOVE, _REPEAT = object(), object()
_CHANGES = (*_ODD_VALUES, *[_REMOVE] * 6, *[_REPEAT] * 3)


def tamper(body, place, change):
    """Returns ``body`` with one value replaced, removed or repeated, as two integers choose."""
    try:
        root = [json.loads(body)]
        places = list(_places(root))
    except (ValueError, RecursionError):
        return body
    holder, key = places[place % len(places)]
    value = _CHANGES[change % len(_CHANGES)]
    if value is _REMOVE:
        del holder[key]
    elif value is not _REPEAT:
        holder[key] = value
    elif isinstance(holder, list):
        holder.append(holder[key])
    return json.dumps(root[0]).encode() if root else b""


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)
