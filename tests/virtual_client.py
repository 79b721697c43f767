"""The client's methods over the virtual driver, with an audit of all that the machine gives."""

import functools
import types
import typing

import attrs

from keeperhub_core._task.codec import decode, read_task
from keeperhub_core.machine import (
    CallNode,
    CallService,
    Finish,
    Notify,
    UseJournal,
    Verification,
    Wait,
)

_MOST_COMMANDS = 3000


class VirtualHub:
    def __init__(
        self, world, *, api_key=None, store=None, on_step=None, policy=None, limits=None, **chain
    ):
        self._world, self._store, self._on_step = world, store or world.store, on_step
        self._api_key = api_key or world.service.api_key
        self._core = world.core(
            api_key=self._api_key, policy=policy, limits=limits, verification=Verification(**chain)
        )

    def transfer(self, transfer, **options):
        return self._run(self._core.transfer(transfer, **options))

    def simulate(self, transfer, **options):
        return self._run(self._core.simulate(transfer, **options))

    def status(self, **options):
        return self._run(self._core.status(**options))

    def resolve(self, task_id, **options):
        return self._run(self._core.resolve(task_id, **options))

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
        start = len(self._world.commands)

        def watch(command):
            assert len(self._world.commands) - start < _MOST_COMMANDS, "the call never ends"
            if isinstance(command, CallService | CallNode | UseJournal):
                assert command.timeout > 0
            elif isinstance(command, Wait):
                assert command.seconds > 0
            elif isinstance(command, Finish):
                audit(command.result)
            elif isinstance(command, Notify):
                audit(command.step)
                if self._on_step:
                    self._on_step(command.step)

        client = {"api_key": self._api_key, "store": self._store, "watch": watch}
        result = self._world.run(self._core, machine, **client)
        for row in self._store:
            _audit_document(row.document)
        return result


@functools.lru_cache
def _audit_document(document):
    audit(decode(document))


_hints = functools.cache(typing.get_type_hints)


def audit(value):
    """Each field holds what its annotation says, and no text has a hole in it."""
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
    if not isinstance(item, int | float if hint is float else hint):
        return False
    if attrs.has(hint):
        audit(item)
    return hint is not str or "None" not in item
