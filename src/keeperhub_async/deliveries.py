"""Passes a journal's events on: to a program as webhooks, and to people through Apprise.

Give each object to ``hub.work(deliveries=[...])``, which calls it on a thread of its own. The
journal keeps a cursor for each endpoint, under a hash of its URL. A cursor moves only after the
endpoint has accepted the event, so events arrive in order, and at least once.
"""

import abc
import base64
import contextlib
import contextvars
import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import ClassVar

import attrs

from keeperhub_core import ConfigurationError, JournalError, Reason, Task, TaskEvent
from keeperhub_core._shared import printable
from keeperhub_core.machine import NoReply, UseJournal

from ._client.controls import TIMEOUT
from ._client.journal_client import JournalClient
from ._transports import Exchange, ExchangeError, HttpRequest, Transport
from ._version import __version__

__all__ = ["Notifier", "Webhook"]

log = logging.getLogger("keeperhub")

_SECRET_VARIABLE = "KEEPERHUB_WEBHOOK_SECRET"
_LEAST_SECRET_BYTES = 24  # This is the least that the Standard Webhooks specification allows.

# These are in seconds.
_RETRY_DELAYS = (1.0, 4.0, 15.0, 90.0, 300.0)
_REQUEST_TIMEOUT = 15.0
_TURN = 1.0
"""How long one call goes on delivering before it stores the cursor, and lets the worker stop."""
_IN_FLIGHT = 60.0
"""Every payment is unresolved for a moment. People are told of one that stays so for this long."""


@attrs.frozen
class _Setback:
    """Why an event was not delivered: it is not due for some seconds, or else it was refused."""

    due_in: float = 0.0
    cause: str = ""


class _Endpoint(abc.ABC):
    """One URL's place in the feed of events."""

    _kind: ClassVar[str]

    def __init__(self, journal: JournalClient, url: str, label: str) -> None:
        self._journal, self._label = journal, label
        self._furthest = f"{self._kind} cursor"
        """The name of the fact that holds the last event that any endpoint of the kind has had."""
        self._cursor = f"{self._furthest} {hashlib.sha256(os.fsencode(url)).hexdigest()}"
        # The start is fixed now, so that endpoints which are added together get the same events.
        _, furthest = self._read_cursors(start=0)
        self._start = int(journal.pin(self._cursor, str(furthest)) or 0)
        self._failures, self._next_try = 0, 0.0

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self._label}>"

    def __call__(self) -> float | None:
        """Deliver what is due. Return the seconds until more is, or None if nothing waits."""
        began = time.monotonic()
        if began < self._next_try:
            return self._next_try - began
        cursor, furthest = self._read_cursors(self._start)
        delivered = cursor
        try:
            for event in self._journal.events(cursor):
                if setback := self._deliver(event):
                    return setback.due_in or self._back_off(event, setback.cause)
                delivered, self._failures = event.id, 0
                if time.monotonic() - began > _TURN:
                    return 0.0
            return None
        finally:
            if delivered > cursor:
                facts = {
                    self._cursor: str(delivered),
                    self._furthest: str(max(delivered, furthest)),
                }
                self._use(UseJournal(task_id=None, timeout=TIMEOUT, write_facts=facts))

    @abc.abstractmethod
    def _deliver(self, event: TaskEvent) -> _Setback | None: ...

    def _back_off(self, event: TaskEvent, cause: str) -> float:
        delay = _RETRY_DELAYS[min(self._failures, len(_RETRY_DELAYS) - 1)]
        self._failures, self._next_try = self._failures + 1, time.monotonic() + delay
        log.warning(
            "Event %d was not delivered to %s: %s. It is due again in %d s.",
            *(event.id, self._label, cause, delay),
        )
        return delay

    def _read_cursors(self, start: int) -> tuple[int, int]:
        names = (self._cursor, self._furthest)
        facts = self._use(UseJournal(task_id=None, timeout=TIMEOUT, read_facts=names))
        return int(facts.get(self._cursor, start)), int(facts.get(self._furthest, 0))

    def _use(self, command: UseJournal) -> dict[str, str]:
        stored = self._journal.use(command)
        if isinstance(stored, JournalError):
            raise stored
        return dict(stored.facts)


class Webhook(_Endpoint):
    """Posts every event to a URL, signed as the Standard Webhooks specification says.

    Args:
        journal: The worker's journal, ``hub.journal``.
        url: Where to post. A new URL starts with the events that no webhook has had yet.
        secret: ``whsec_`` and at least 24 bytes in base64. The default is
            ``KEEPERHUB_WEBHOOK_SECRET``.

    Raises:
        ConfigurationError: The URL or the secret cannot be used, or the extra is not installed.
        JournalError: The journal cannot be used.
    """

    _kind = "webhook"

    def __init__(self, journal: JournalClient, url: str, *, secret: str | None = None) -> None:
        with _needing_extra("webhooks"):
            import standardwebhooks
        self._signer = standardwebhooks.Webhook(_parse_secret(secret))
        self._url, self._transport = url.strip(), Transport()
        try:
            origin = Exchange(HttpRequest(method="POST", url=self._url, headers=())).origin
        except ExchangeError as error:
            raise ConfigurationError(f"The webhook cannot be used: {error}.") from None
        super().__init__(journal, self._url, f"the webhook at {origin.authority}")

    def _deliver(self, event: TaskEvent) -> _Setback | None:
        data = event.to_dict() | {"namespace": self._journal.namespace}
        body = json.dumps({"type": f"task.{event.state}", "timestamp": data["at"], "data": data})
        # An event's own id would repeat in another namespace, or after a backup is restored.
        identity = json.dumps([self._journal.scope, event.id, event.task_id, data["at"]])
        message_id, now = f"msg_{hashlib.sha256(identity.encode()).hexdigest()[:32]}", _now()
        headers = (
            ("Content-Type", "application/json"),
            ("User-Agent", f"keeperhub-sdk/{__version__}"),
            ("webhook-id", message_id),
            ("webhook-timestamp", str(int(now.timestamp()))),
            ("webhook-signature", self._signer.sign(message_id, now, body)),
        )
        request = HttpRequest(method="POST", url=self._url, headers=headers, body=body.encode())
        reply = self._transport.exchange(request, timeout=_REQUEST_TIMEOUT)
        if isinstance(reply, NoReply):
            return _Setback(cause=reply.cause)
        return None if reply.status // 100 == 2 else _Setback(cause=f"it answered {reply.status}")


class Notifier(_Endpoint):
    """Tells people about each task that is held, has failed, or stays unknown for a minute.

    Args:
        journal: The worker's journal, ``hub.journal``.
        url: An Apprise URL, such as ``slack://…`` or ``mailto://…``. A new URL starts with the
            events that no notifier has had yet.

    Raises:
        ConfigurationError: Apprise does not accept the URL, or the extra is not installed.
        JournalError: The journal cannot be used.
    """

    _kind = "notifier"

    def __init__(self, journal: JournalClient, url: str) -> None:
        with _needing_extra("notify"):
            import apprise
        url = url.strip()
        with _muting_apprise():
            service = apprise.Apprise.instantiate(url)
            if service is None:
                raise ConfigurationError("Apprise does not accept the URL to notify.")
            self._apprise = apprise.Apprise(service)
        super().__init__(journal, url, f"the {service.service_name} notifier")

    def _deliver(self, event: TaskEvent) -> _Setback | None:
        is_by_a_person = event.reason in (Reason.CANCELLED, Reason.NOT_APPROVED)
        if event.state not in ("held", "unresolved", "failed") or is_by_a_person:
            return None
        task = self._read_task(event.task_id)
        if task and task.state != event.state:
            return None  # It needs nobody now, or a later event will say what it needs.
        if task and task.unresolved_since:
            if (task.unresolved_since - event.at).total_seconds() > 1:
                return None  # That is a later attempt, which has an event of its own.
            if 0 <= (age := (_now() - event.at).total_seconds()) < _IN_FLIGHT:
                return _Setback(due_in=_IN_FLIGHT - age)
        title, body = _describe(event, task)
        if namespace := self._journal.namespace:
            body += f" Its namespace is {namespace}."
        with _muting_apprise():
            is_sent = self._apprise.notify(
                printable(body), printable(title), notify_type="warning", body_format="text"
            )
        return None if is_sent else _Setback(cause="it could not be reached, or refused")

    def _read_task(self, task_id: str) -> Task | None:
        """Return None for a damaged task, which must not hold up the news of the others."""
        _, unreadable = self._journal.to_settle([task_id])
        return None if unreadable else self._journal.show(task_id)


def _describe(event: TaskEvent, task: Task | None) -> tuple[str, str]:
    word, advice = {
        "held": ("is held", 'Nothing was sent. "keeperhub approvals" shows the request.'),
        "unresolved": ("is unknown", "The money may have moved, so do not pay it another way."),
        "failed": ("has failed", f"Nothing was paid, and the reason is {event.reason}."),
    }[event.state]
    return f"Task {event.task_id} {word}", f"{task.operation if task else event.task_id}. {advice}"


def _now() -> datetime:
    return datetime.fromtimestamp(time.time(), UTC)


def _parse_secret(secret: str | None) -> bytes:
    """Decode strictly. The library skips what is not base64, so a passphrase would sign wrongly."""
    text = (os.environ.get(_SECRET_VARIABLE, "") if secret is None else secret).strip()
    encoded = text.removeprefix("whsec_")
    with contextlib.suppress(ValueError):
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        if len(key) >= _LEAST_SECRET_BYTES:
            return key
    raise ConfigurationError(
        f"A webhook needs {_SECRET_VARIABLE if secret is None else 'secret'} to be whsec_ and at "
        f'least {_LEAST_SECRET_BYTES} bytes in base64. "openssl rand -base64 32" makes those.'
    )


@contextlib.contextmanager
def _needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        message = f'This needs the extra "{name}": pip install "keeperhub-sdk[{name}]"'
        raise ConfigurationError(message) from error


_is_notifying = contextvars.ContextVar("is_notifying", default=False)


def _is_from_elsewhere(_: logging.LogRecord) -> bool:
    return not _is_notifying.get()


@contextlib.contextmanager
def _muting_apprise() -> Iterator[None]:
    """Drop what Apprise and its HTTP library log for us, since they quote URLs with tokens."""
    for name in ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager"):
        logging.getLogger(name).addFilter(_is_from_elsewhere)
    token = _is_notifying.set(True)
    try:
        yield
    finally:
        _is_notifying.reset(token)
