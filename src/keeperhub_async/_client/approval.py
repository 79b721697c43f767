"""Asking the host's approval callback. Anything but True, in time, is a no."""

import contextvars
import inspect
import threading
from collections.abc import Awaitable

from keeperhub_core.machine import Approve

from .base import log

_RAISED = "The approval callback raised, so the payment is not approved."


async def _awaited(answer: Awaitable[object]) -> object:
    return await answer


def ask(command: Approve) -> bool:
    answers: list[object] = []

    def work() -> None:
        try:
            answer = command.approve(command.transfer, command.simulation)
            if inspect.isawaitable(answer):
                import anyio

                answer = anyio.run(_awaited, answer)
            answers.append(answer)
        except Exception:
            log.exception(_RAISED)

    # In a thread that can be abandoned, since the deadline holds against a person too.
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    thread.join(command.timeout)
    return any(answer is True for answer in answers)


async def ask_async(command: Approve) -> bool:
    import anyio

    with anyio.move_on_after(command.timeout):
        try:
            # Calling a coroutine function only makes the coroutine, which then runs on this loop.
            # It comes back in a list, since trio refuses a bare one from a thread.
            [answer] = await anyio.to_thread.run_sync(
                lambda: [command.approve(command.transfer, command.simulation)],
                abandon_on_cancel=True,
            )
            return (await answer if inspect.isawaitable(answer) else answer) is True
        except Exception:
            log.exception(_RAISED)
    return False
