import contextvars
import threading

import anyio
import pytest

from keeperhub_async._threads import MOST_THREADS, in_thread

pytestmark = pytest.mark.anyio


async def test_work_runs_on_another_thread_in_the_callers_context():
    name = contextvars.ContextVar("name")
    name.set("payroll")
    seen, thread = await in_thread(lambda: (name.get(), threading.current_thread()), 30)
    assert seen == "payroll"
    assert thread is not threading.current_thread()


async def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        await in_thread(lambda: 1 / 0, 30)


async def test_a_cancelled_caller_starts_nothing():
    ran = []
    with anyio.CancelScope() as scope:
        scope.cancel()
        await in_thread(lambda: ran.append("cancelled"), 30)
    await in_thread(lambda: ran.append("wanted"), 30)
    assert ran == ["wanted"]


async def test_stuck_work_is_abandoned_and_queued_work_is_dropped():
    release, ran = threading.Event(), []
    try:
        for _ in range(MOST_THREADS):
            assert await in_thread(release.wait, 0.01) is None
        while await in_thread(lambda: True, 0.01):  # A job that timed out unstarted holds none.
            await in_thread(release.wait, 0.05)
        assert await in_thread(lambda: ran.append("late"), 0.01) is None
    finally:
        release.set()
    await in_thread(lambda: ran.append("wanted"), 30)
    assert ran == ["wanted"]
