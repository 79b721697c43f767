"""How an HTTP exchange can end, and what a reply says about the rate limit."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class Reply:
    """A whole HTTP reply."""

    status: int
    headers: Mapping[str, str] = attrs.field(factory=dict)
    """Names in lower case."""
    body: bytes = b""


@attrs.frozen(kw_only=True)
class NoReply:
    """An exchange that ended without a whole reply."""

    sent: bool
    """False only when it is certain that no byte of the request left. In doubt it is True."""
    cause: str
    """A few words for people, with no URL and no key."""
    permanent: bool = False
    """Trying again cannot help, as with a certificate that does not verify."""


@attrs.frozen
class Allowance:
    """What a reply's ``X-RateLimit`` headers said."""

    limit: int
    remaining: int
    frees_in: float | None
