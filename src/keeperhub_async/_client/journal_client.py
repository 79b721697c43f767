"""Reads and maintains a journal, without an API key and without contacting KeeperHub."""

import builtins
import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, get_args

import attrs

from keeperhub_core import (
    ConfigurationError,
    JournalError,
    Limits,
    Task,
    TaskEvent,
    TaskState,
    Unknown,
)
from keeperhub_core._shared import (
    check_count,
    check_unquoted,
    describe_scope,
    parse_task_id,
    pause_scopes,
    quote_value,
)
from keeperhub_core.machine import Stored, UseJournal, read_task

from .._journals.base import Journal
from .._journals.location import VARIABLE, JournalSetting, default_path, open_journal
from .._journals.sqlite import SQLiteJournal
from .controls import TIMEOUT, ControlMethods
from .endpoints import parse_base_url
from .health import Health, ReadBalances, read_health

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
from .reports import ReportMethods

_MAINTENANCE_TIMEOUT = 3600.0
_PAGE_SIZE = 500

log = logging.getLogger("keeperhub")


@attrs.frozen(kw_only=True)
class UnreadableTask:
    """A task whose document is corrupt, or was written by a newer release.

    Nothing is sent for it until it can be read again, and it still counts against budgets.

    Attributes:
        task_id: The id in the journal's index.
        state: The state in the journal's index, if the task was found by listing.
        problem: Why the document cannot be read.
    """

    task_id: str
    state: str | None
    problem: str

    def __str__(self) -> str:
        name = quote_value(self.task_id)
        return f"Task {name} cannot be read, so nothing is sent for it. {self.problem}"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types."""
        return attrs.asdict(self)

    def as_outcome(self) -> Unknown:
        """Return the outcome that ``reconcile`` and ``resume`` give for this task."""
        return Unknown(
            task_id=self.task_id,
            reason="journal_unavailable",
            next_step="review",
            message=str(self),
        )


def _log_unreadable(task: UnreadableTask) -> None:
    log.warning("%s", task)


class JournalClient(ControlMethods, ReportMethods):
    """The tasks that one journal holds for one service and namespace.

    It needs no API key. Every method blocks, and raises ``JournalError`` if the journal cannot be
    used. Use it as a context manager, or call ``close``.

    Args:
        journal: A file's path, a ``postgresql://`` URL, ``":memory:"`` or a ``Journal``. The
            default is ``KEEPERHUB_JOURNAL``, or else a file in the user's state folder.
        base_url: The service that the tasks were paid through. The default is
            ``KEEPERHUB_BASE_URL``, or else KeeperHub itself.
        namespace: The namespace that the paying client was given, if any.
        limits: The limits that ``budgets`` reports on.

    Raises:
        ConfigurationError: If a setting cannot be used.
    """

    _is_paid_through = False
    """Whether this is the journal of a client that can pay."""

    def __init__(
        self,
        journal: JournalSetting = None,
        base_url: str | None = None,
        namespace: str | None = None,
        *,
        limits: Limits | None = None,
    ) -> None:
        if namespace is not None and not (isinstance(namespace, str) and namespace.isprintable()):
            raise ConfigurationError(
                f"namespace must be printable text, not {quote_value(namespace)}"
            )
        check_unquoted("namespace", namespace)
        self.limits = limits
        self.base_url = parse_base_url(base_url)
        self.namespace = (namespace or "").strip() or None
        # The API key is not part of the scope, so that rotating a key forgets nothing.
        self.scope = f"{self.base_url} {self.namespace or ''}".strip()

        self._is_from_environment = journal is None and VARIABLE in os.environ
        self._is_default = journal is None and VARIABLE not in os.environ
        self._owns_journal = not isinstance(journal, Journal)
        if journal is None:
            journal = default_path() if self._is_default else os.environ[VARIABLE].strip()
        if not isinstance(journal, Journal):
            with self._naming_variable():
                journal = open_journal(journal)
        self.journal = journal

    def __repr__(self) -> str:
        return f"<JournalClient for {self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        """The journal's path, its URL without credentials, or ``":memory:"``. Safe to print."""
        return self.journal.location

    @property
    def path(self) -> str | None:
        """The journal's absolute path if it is a SQLite file, and otherwise None."""
        return self.journal.path if isinstance(self.journal, SQLiteJournal) else None

    def show(self, task_id: str) -> Task | None:
        """Return one task with its history, or None if the journal has no such task.

        Args:
            task_id: The task to look up.

        Raises:
            JournalError: The journal cannot be used, or the task's document cannot be read.
        """
        document = self._document(task_id)
        return None if document is None else read_task(document)

    def list(
        self,
        state: TaskState | None = None,
        *,
        after: str = "",
        limit: int | None = None,
        batch: str | None = None,
        on_unreadable: Callable[[UnreadableTask], object] = _log_unreadable,
    ) -> builtins.list[Task]:
        """Return tasks in the order of their ids.

        Args:
            state: Return only the tasks in this state.
            after: Start after this task id.
            limit: Return at most this many.
            batch: Return only the rows of this payout, whose ids start with its name and a colon.
            on_unreadable: Called for each task that cannot be read, in place of returning it. The
                default logs a warning.

        Raises:
            ConfigurationError: An argument is invalid.
            JournalError: The journal cannot be used.
        """
        if limit is not None:
            check_count("limit", limit)
        tasks = self.tasks(state, after, batch=batch, on_unreadable=on_unreadable)
        return list(islice(tasks, limit))

    def tasks(
        self,
        state: TaskState | None = None,
        after: str = "",
        *,
        batch: str | None = None,
        on_unreadable: Callable[[UnreadableTask], object] = _log_unreadable,
    ) -> Iterator[Task]:
        """Yield the tasks that ``list`` would return, reading one page at a time."""
        if state not in (None, *get_args(TaskState)):
            raise ConfigurationError(
                f"state is one of {get_args(TaskState)}, not {quote_value(state)}"
            )
        prefix = "" if batch is None else parse_task_id(f"{batch}:")
        after = max(after, prefix)
        while True:
            with self._naming_variable():
                entries = self.journal.entries(
                    self.scope, state=state, after=after, limit=_PAGE_SIZE, timeout=TIMEOUT
                )
            if not entries:
                return
            after = entries[-1].task_id
            for entry in entries:
                if not entry.task_id.startswith(prefix):
                    return
                task = _read(entry.task_id, entry.state, entry.document)
                if isinstance(task, Task):
                    yield task
                else:
                    on_unreadable(task)

    def events(self, after: int = 0) -> Iterator[TaskEvent]:
        """Yield each change of a task's state, oldest first, until there are no more.

        Args:
            after: The id of the last event that you have handled. None is ever missed.

        Raises:
            ConfigurationError: ``after`` is not a whole number from 0.
            JournalError: The journal cannot be used.
        """
        if type(after) is not int or after < 0:
            raise ConfigurationError(f"after must be an event's id or 0, not {quote_value(after)}")
        while True:
            with self._naming_variable():
                page = self.journal.events(
                    self.scope, after=after, limit=_PAGE_SIZE, timeout=TIMEOUT
                )
            if not page:
                return
            yield from page
            after = page[-1].id

    def health(self, read_balances: ReadBalances | None = None) -> Health:
        """Return what needs a person, by this machine's clock, and the size of the backlog.

        Args:
            read_balances: A function such as a sync client's ``balances``. If anything is queued,
                it is called, and the transfers that the wallet will not cover are reported.

        Raises:
            JournalError: The journal cannot be used.
        """
        return read_health(self, read_balances)

    def export_gauges(self, meter_provider: "MeterProvider | None" = None) -> None:
        """Report ``health`` as OpenTelemetry gauges, whenever the provider collects metrics.

        Args:
            meter_provider: The default is the global one. Call this once for each provider and
                namespace.

        Raises:
            ConfigurationError: It is not a provider, or the extra ``otel`` is not installed.
        """
        from .telemetry import add_gauges

        add_gauges(self, meter_provider)

    def to_settle(
        self, task_ids: Iterable[str] | None = None
    ) -> tuple[builtins.list[str], builtins.list[UnreadableTask]]:
        """Split these tasks, or all unresolved ones, into ids to work on and unreadable tasks.

        Args:
            task_ids: The tasks to look at. The default is every unresolved task.

        Raises:
            JournalError: The journal cannot be used.
        """
        unreadable: builtins.list[UnreadableTask] = []
        if task_ids is None:
            tasks = self.tasks("unresolved", on_unreadable=unreadable.append)
            return [task.task_id for task in tasks], unreadable
        readable = []
        for task_id in [task_ids] if isinstance(task_ids, str) else task_ids:
            document = self._document(task_id)
            task = None if document is None else _read(task_id, None, document)
            if isinstance(task, UnreadableTask):
                unreadable.append(task)
            else:
                readable.append(task_id)
        return readable, unreadable

    def pin(self, name: str, value: str | None = None) -> str | None:
        """Store ``value`` under ``name`` unless one is stored already, and return the stored one.

        With no ``value``, it only reads, and returns None if nothing is stored.

        Raises:
            JournalError: The journal cannot be used.
        """
        with self._naming_variable():
            return self.journal.pin(self.scope, name, value, timeout=TIMEOUT)

    def check(self) -> builtins.list[str]:
        """Look for damage, and return a sentence for each of the first problems found.

        It runs SQLite's integrity check, and compares every row, in all namespaces, with its
        document, its executions and the running totals. It stores nothing, but raises
        ``JournalError`` if the journal cannot be written to.
        """
        with self._naming_variable():
            self.journal.use(self.scope, UseJournal(task_id=None, timeout=5, change=lambda _: None))
            return self.journal.check(timeout=_MAINTENANCE_TIMEOUT)

    def rebuild_totals(self) -> None:
        """Count the running totals that budgets use again, from the tasks.

        Other writers wait meanwhile. In PostgreSQL, the role needs ``DELETE`` on their table.

        Raises:
            JournalError: The journal cannot be used, or the role lacks that privilege.
        """
        with self._naming_variable():
            self.journal.rebuild_totals(timeout=_MAINTENANCE_TIMEOUT)

    def use(self, command: UseJournal) -> Stored | JournalError:
        """Answer a ``UseJournal`` command for a driver. An error is returned, not raised."""
        try:
            return self._transact(command)
        except JournalError as error:
            return error
        except Exception as error:  # After a send, even a journal's bug must not hide the outcome.
            failure = JournalError(f"The journal failed: {error!r}")
            failure.__cause__ = error
            return failure

    def close(self) -> None:
        """Close the journal, unless the caller passed in the object. Later calls reopen it."""
        if self._owns_journal:
            self.journal.close()

    def _transact(self, command: UseJournal) -> Stored:
        with self._naming_variable():
            return self.journal.use(self.scope, command)

    def _set_pause(self, document: str | None) -> None:
        with self._naming_variable():
            self.journal.set_pause(self.scope, document, timeout=TIMEOUT)

    def _require_tasks_to_pause(self) -> None:
        if not self._owns_journal or (self._is_paid_through and not self._is_default):
            return  # This is known to be a journal that the caller pays from.
        with self._naming_variable():
            scopes = self.journal.scopes(timeout=TIMEOUT)
        if not any(self.scope in pause_scopes(scope) for scope in scopes):
            others = f", only for {'; '.join(map(describe_scope, scopes[:5]))}" if scopes else ""
            raise ConfigurationError(
                f"Nothing was paused: the journal {self.name} has no tasks for "
                f"{describe_scope(self.scope)}{others}. Use the login, journal, base URL and "
                "namespace of the programs that pay. To pause before their first payment, pass "
                "allow_empty=True."
            )

    def _document(self, task_id: str) -> str | None:
        return self._transact(UseJournal(task_id=parse_task_id(task_id), timeout=TIMEOUT)).document

    @contextlib.contextmanager
    def _naming_variable(self) -> Iterator[None]:
        """Make errors name the environment variable, if that is what chose the journal."""
        try:
            yield
        except (ConfigurationError, JournalError) as error:
            if self._is_from_environment:
                error.args = (f"{error} The journal is set by {VARIABLE}.",)
            raise


def _read(task_id: str, state: str | None, document: str) -> Task | UnreadableTask:
    try:
        return read_task(document)
    except JournalError as error:
        return UnreadableTask(task_id=task_id, state=state, problem=str(error))
