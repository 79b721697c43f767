"""The people who may sign in to the console. See docs/guides/console.md.

An invitation makes a *link* token, which is exchanged once for a *session* token. The journal holds
only their SHA-256 hashes, so reading it lets nobody sign in. Each token has 256 random bits, which
is why a plain hash is enough.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs

from keeperhub_core import ConfigurationError, JournalError
from keeperhub_core._shared import as_datetime, check_note, parse_duration, person_key, quote_value
from keeperhub_core.machine import UseJournal

from ._client.controls import TIMEOUT
from ._client.journal_client import JournalClient
from ._transports import DEFAULT_PORTS, is_loopback

__all__ = ["SESSION_LIFETIME", "Invitation", "People", "Person", "is_loopback", "parse_console_url"]

SESSION_LIFETIME = timedelta(days=30)
_FACT = "people"


def parse_console_url(url: str) -> str:
    """Return the console's public URL, written as a browser writes its origin.

    Raises:
        ConfigurationError: It is more than a scheme, a host and a port, or tokens would travel to
            it unencrypted.
    """
    try:
        parts = urlsplit(url.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        extra = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
        if parts.scheme not in DEFAULT_PORTS or not host or extra:
            raise ValueError(url)
    except ValueError:
        raise ConfigurationError(
            "The console's URL must be a scheme and a host, with no path, such as "
            "https://pay.example.com or http://127.0.0.1:8400."
        ) from None
    if parts.scheme == "http" and not is_loopback(host):
        raise ConfigurationError(
            "The console's URL must start with https://, unless it is on this machine. Over "
            "plain HTTP, anyone on the network could read a session and approve payments."
        )
    host = f"[{host}]" if ":" in host else host
    is_default = port in (None, DEFAULT_PORTS[parts.scheme])
    return f"{parts.scheme}://{host}" + ("" if is_default else f":{port}")


@attrs.frozen(kw_only=True)
class Invitation:
    """A new link, which cannot be read from the journal again."""

    name: str
    url: str = attrs.field(repr=False)
    expires_at: datetime


@attrs.frozen(kw_only=True)
class Person:
    """Someone who is signed in, or has a link that still works."""

    name: str
    sessions: int
    """In how many browsers they are signed in."""
    link_expires_at: datetime | None
    """It is None if they have no unused link."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types."""
        expiry = self.link_expires_at
        return attrs.asdict(self) | {"link_expires_at": expiry and expiry.isoformat()}


@attrs.frozen
class _Grant:
    kind: Literal["link", "session"]
    name: str
    expires_at: float = attrs.field(converter=float)


_Grants = dict[str, _Grant]
"""What each token gives, by the token's hash."""


class People:
    """The people of one journal, service and namespace.

    Every method blocks, and raises ``JournalError`` if the journal cannot be used.
    """

    def __init__(self, journal: JournalClient) -> None:
        self._client = journal

    def invite(
        self, name: str, *, url: str, expires_after: timedelta | float | str = "24h"
    ) -> Invitation:
        """Make a link that signs this person in once. It replaces any unused link of theirs.

        Names that differ only in case or spacing are one person, who keeps the first spelling.

        Args:
            name: What the journal records beside their decisions.
            url: The console's public URL.
            expires_after: For how long the link works.

        Raises:
            ConfigurationError: An argument is invalid.
        """
        name, url = check_note("name", name), parse_console_url(url)
        if not name.isprintable():
            raise ConfigurationError(f"the name {quote_value(name)} has hidden characters")
        expires_at = time.time() + parse_duration("expires_after", expires_after)
        token = secrets.token_urlsafe(32)

        def change(grants: _Grants) -> _Grants:
            theirs = _belonging_to(name, grants)
            spelling = next((each.name for each in theirs.values()), name)
            kept = {h: each for h, each in grants.items() if h not in theirs or each.kind != "link"}
            return kept | {_hash(token): _Grant("link", spelling, expires_at)}

        return Invitation(
            name=_holder(self._update(change), token, "link") or name,
            url=f"{url}/sign-in/{token}",
            expires_at=as_datetime(expires_at),
        )

    def invited(self, link: str) -> str | None:
        """Return whom a link's token would sign in, without using it up, or None."""
        return _holder(self._read(), link, "link")

    def sign_in(self, link: str) -> str | None:
        """Use up a link's token, and return a session's. Return None if the link does not work."""
        if not self.invited(link):
            return None  # A stranger's guess must not cost a write.
        session = secrets.token_urlsafe(32)
        expires_at = time.time() + SESSION_LIFETIME.total_seconds()

        def change(grants: _Grants) -> _Grants:
            if name := _holder(grants, link, "link"):
                del grants[_hash(link)]
                grants[_hash(session)] = _Grant("session", name, expires_at)
            return grants

        return session if _hash(session) in self._update(change) else None

    def signed_in(self, session: str) -> str | None:
        """Return whose session this is, or None if it has ended or never began."""
        return _holder(self._read(), session, "session")

    def sign_out(self, session: str) -> None:
        """End one session."""
        self._update(lambda grants: {h: each for h, each in grants.items() if h != _hash(session)})

    def revoke(self, name: str) -> bool:
        """End a person's sessions and link, and return whether they had any. Decisions stay."""

        def change(grants: _Grants) -> _Grants:
            return {h: grants[h] for h in grants.keys() - _belonging_to(name, grants).keys()}

        had_access = bool(_belonging_to(name, self._read()))
        self._update(change)
        return had_access

    def list(self) -> list[Person]:
        """Return everyone who can get in, in the order of their names."""
        grants, people = self._read(), []
        for name in sorted({each.name for each in grants.values()}, key=person_key):
            theirs = _belonging_to(name, grants).values()
            links = [as_datetime(each.expires_at) for each in theirs if each.kind == "link"]
            sessions = len(theirs) - len(links)
            people.append(
                Person(name=name, sessions=sessions, link_expires_at=max(links, default=None))
            )
        return people

    def _read(self) -> _Grants:
        stored = self._client.use(UseJournal(task_id=None, timeout=TIMEOUT, read_facts=(_FACT,)))
        if isinstance(stored, JournalError):
            raise stored
        return _decode(stored.facts.get(_FACT))

    def _update(self, change: Callable[[_Grants], _Grants]) -> _Grants:
        def rewrite(document: str | None) -> str:
            grants = change(_decode(document))
            return json.dumps({h: attrs.asdict(each) for h, each in grants.items()})

        client = self._client
        return _decode(client.journal.update_fact(client.scope, _FACT, rewrite, timeout=TIMEOUT))


def _decode(document: str | None) -> _Grants:
    """Return the grants that have not expired."""
    try:
        grants = {h: _Grant(**fields) for h, fields in json.loads(document or "{}").items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise JournalError(
            "The journal's list of people is corrupt; restore the journal from a backup."
        ) from error
    return {h: each for h, each in grants.items() if each.expires_at > time.time()}


def _holder(grants: _Grants, token: str, kind: str) -> str | None:
    grant = grants.get(_hash(token))
    return grant.name if grant and grant.kind == kind else None


def _belonging_to(name: str, grants: _Grants) -> _Grants:
    return {h: each for h, each in grants.items() if person_key(each.name) == person_key(name)}


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
