"""The client's methods on the virtual driver. It checks the types of all that the core gives."""

import functools
import types
import typing

import attrs

from keeperhub_core.machine import (
    CallNode,
    CallService,
    Finish,
    Notify,
    UseJournal,
    Verification,
    Wait,
    read_task,
)

_MAX_COMMANDS = 3000


class VirtualClient:
    """Has every method of ``Core`` that returns a machine, and runs that machine to its end.

    ``settings`` are the arguments of ``Core`` and the fields of ``Verification``.
    """

    def __init__(self, driver, *, api_key=None, store=None, on_step=None, **settings):
        self._driver, self._store, self._on_step = driver, store or driver.store, on_step
        self._api_key = api_key or driver.service.api_key
        names = attrs.fields_dict(Verification).keys() & settings.keys()
        verification = Verification(**{name: settings.pop(name) for name in names})
        self._core = driver.core(api_key=self._api_key, verification=verification, **settings)

    def __getattr__(self, name):
        method = getattr(self._core, name)
        return lambda *arguments, **options: self._run(method(*arguments, **options))

    def resume(self, task_ids=None, **options):
        task_ids = task_ids or [task.task_id for task in self.list("unresolved")]
        return [self._run(self._core.resume(task_id, **options)) for task_id in task_ids]

    def reconcile(self):
        return [self.status(task_id=task.task_id) for task in self.list("unresolved")]

    def list(self, state=None, *, after="", limit=None):
        tasks = (read_task(row.document) for row in self._store)
        return [t for t in tasks if state in (None, t.state) and t.task_id > after][:limit]

    def show(self, task_id):
        return next((task for task in self.list() if task.task_id == task_id), None)

    def _run(self, machine):
        start = len(self._driver.commands)

        def watch(command):
            assert len(self._driver.commands) - start < _MAX_COMMANDS, "the call never ends"
            if isinstance(command, CallService | CallNode | UseJournal):
                assert command.timeout > 0
            elif isinstance(command, Wait):
                assert command.seconds > 0
            elif isinstance(command, Finish):
                check_types(command.result)
            elif isinstance(command, Notify):
                check_types(command.step)
                if self._on_step:
                    self._on_step(command.step)

        process = {"api_key": self._api_key, "store": self._store, "watch": watch}
        result = self._driver.run(self._core, machine, **process)
        for row in self._store:
            _check_types_document(row.document)
        return result


@functools.lru_cache
def _check_types_document(document):
    check_types(read_task(document))


_hints = functools.cache(typing.get_type_hints)


def check_types(value):
    """Asserts that each field matches its annotation, and that no text contains "None"."""
    if not attrs.has(type(value)):
        for item in value if isinstance(value, list | tuple) else ():
            check_types(item)
        return
    for field in attrs.fields(type(value)):
        item = getattr(value, field.name)
        assert _conforms(item, _hints(type(value))[field.name]), f"{field.name} of {value}"


def _conforms(item, hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(item, each) for each in arguments)
    if origin is typing.Literal:
        return item in arguments
    if origin is tuple:
        return isinstance(item, tuple) and all(_conforms(each, arguments[0]) for each in item)
    if hint in (typing.Any, object):
        return True
    if not isinstance(item, int | float if hint is float else origin or hint):
        return False
    if attrs.has(hint):
        check_types(item)
    return hint is not str or "None" not in item
