"""A worker process for the tests to kill. Its arguments are the server's address and the queue."""

import asyncio
import signal
import sys

from temporalio.client import Client
from temporalio.worker import Worker

from keeperhub_async import AsyncKeeperHub
from keeperhub_async.temporal import KeeperHubActivities, PayoutWorkflow


async def main(address, queue):
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with AsyncKeeperHub() as hub:
        activities = KeeperHubActivities(hub)
        async with Worker(
            await Client.connect(address),
            task_queue=queue,
            workflows=[PayoutWorkflow],
            activities=[activities.transfer, activities.call],
            max_cached_workflows=0,  # Every workflow task then replays the history.
        ):
            await stop.wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
