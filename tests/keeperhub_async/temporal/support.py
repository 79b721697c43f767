"""What the tests against a Temporal server share."""

import asyncio
import inspect
import uuid
from datetime import timedelta

from keeperhub_async.temporal import Payout, PayoutWorkflow

TIMEOUT = timedelta(seconds=200)
"""Bounds every wait. pytest's own time-out would leave an async test running, and then hang."""


async def until(condition):
    """Poll a plain or async function until it is true."""
    async with asyncio.timeout(TIMEOUT.total_seconds()):
        while not (await answer if inspect.isawaitable(answer := condition()) else answer):
            await asyncio.sleep(0.05)


async def start_payout(temporal, queue, operations, name=None, **settings):
    payout = Payout.of(operations, **settings)
    name = name or f"payout-{uuid.uuid4()}"
    return await temporal.start_workflow(
        PayoutWorkflow.run, payout, id=name, task_queue=queue, execution_timeout=TIMEOUT
    )


def states(results):
    return {each.task_id: (each.state, each.reason) for each in results}


async def until_progress(handle, expected):
    async def has_arrived():
        return states(await handle.query(PayoutWorkflow.progress)) == expected

    await until(has_arrived)


async def events(handle, kind):
    """Return the events of a run that are of a kind, such as ``activity_task_completed``."""
    history = await handle.fetch_history()
    return [each for each in history.events if each.HasField(f"{kind}_event_attributes")]
