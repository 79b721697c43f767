"""A refund service that loses nothing when it is killed.

pip install fastapi uvicorn
uvicorn refund_service:app    # Set KEEPERHUB_API_KEY first, or run "keeperhub sandbox".
"""

import asyncio
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException

from keeperhub_async import AsyncKeeperHub
from keeperhub_core import InvalidTransfer, Limits, TaskConflict, Transfer

hub = AsyncKeeperHub(limits=Limits(daily_budget={"USDC": "500"}, ask_above={"USDC": "50"}))


@asynccontextmanager
async def lifespan(app):
    async with hub:
        worker = asyncio.create_task(hub.work())
        yield
        worker.cancel()
        await asyncio.wait([worker])


app = FastAPI(lifespan=lifespan)


@app.put("/refunds/{order}", status_code=202)
async def refund(order: int, to: str, amount: str):
    """The refund is on disk before this answers, and repeating the request pays nothing more."""
    try:
        payment = Transfer(
            task_id=f"refund-{order}",
            chain="base-sepolia",
            recipient=to,
            amount=amount,
            token="USDC",
        )
        return {"state": (await hub.submit(payment)).state}
    except (InvalidTransfer, TaskConflict) as error:
        raise HTTPException(409 if isinstance(error, TaskConflict) else 422, str(error)) from None


@app.get("/outcomes")
def outcomes(after: int = 0):
    """The refunds that are finally paid or failed. Pass the last id that you saw as ``after``."""
    return [event.to_dict() for event in hub.journal.events(after) if event.final]
