"""A payout on Temporal that loses a reply and waits for an approval. It needs no account.

    pip install ".[temporal]"
    python examples/temporal_payout.py

It needs Temporal's ``temporal`` command on the PATH. conda-forge has it as ``temporalio-cli``.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from keeperhub_async import AsyncKeeperHub
from keeperhub_async.temporal import KeeperHubActivities, Payout, PayoutWorkflow
from keeperhub_async.testing import Fault, Sandbox
from keeperhub_core import Limits, Transfer

QUEUE = "payments"
PAYOUT = Payout.of(
    Transfer(task_id=number, chain="base-sepolia", recipient=payee, amount=amount, token="USDC")
    for number, payee, amount in [
        ("invoice-41", "0x" + "c4" * 20, "2.5"),
        ("invoice-42", "0x" + "d5" * 20, "40"),
    ]
)


async def run_payout(client: Client, hub: AsyncKeeperHub) -> None:
    handle = await client.start_workflow(
        PayoutWorkflow.run, PAYOUT, id="suppliers-2027-01", task_queue=QUEUE
    )
    while any(each.state == "pending" for each in await handle.query(PayoutWorkflow.progress)):
        await asyncio.sleep(0.2)

    # A person would do this part. The approval goes into the journal, and the signal only wakes.
    for request in await hub.approvals():
        print("Approving", request.operation)
        await hub.approve(request.task_id, fingerprint=request.fingerprint, by="finance")
        await handle.signal(PayoutWorkflow.wake, request.task_id)

    for result in await handle.result():
        print(result.task_id, result.state)


async def main(temporal_command: str, journal: Path) -> None:
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=temporal_command,
        dev_server_log_level="never",
        dev_server_extra_args=["--dynamic-config-value", "frontend.enableServerVersionCheck=false"],
    )
    async with server, Sandbox(poll_interval=0.1) as sandbox:
        sandbox.inject(Fault.REPLY_LOST)
        hub = AsyncKeeperHub(
            api_key=sandbox.api_key,
            base_url=sandbox.url,
            journal=journal,
            limits=Limits(ask_above={"USDC": "10"}),
        )
        activities = KeeperHubActivities(hub)
        worker = Worker(
            server.client,
            task_queue=QUEUE,
            workflows=[PayoutWorkflow],
            activities=[activities.transfer, activities.call],
        )
        async with hub, worker:
            await run_payout(server.client, hub)
        print("Payments made:", len(sandbox.payments))


if __name__ == "__main__":
    command = shutil.which("temporal") or sys.exit("Install Temporal's `temporal` command first.")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(command, Path(folder) / "journal.db"))
