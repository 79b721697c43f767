"""What a model may say to the two KeeperHub tools, and what it is told about them."""

from pydantic import BaseModel, ConfigDict, Field

from keeperhub_core import Chain, Transfer

TRANSFER = "keeperhub_transfer"
STATUS = "keeperhub_get_execution_status"


class TransferArguments(BaseModel):
    # No defaults and no strays: a misspelt token, if dropped, would turn 100 USDC into 100 ETH.
    model_config = ConfigDict(extra="forbid")

    recipient_address: str = Field(description="The payee: 0x and 40 hexadecimal digits.")
    amount: str = Field(description='In whole units, as a string: "1.5" is 1.5 USDC or 1.5 ETH.')
    token: str = Field(
        description='"USDC", "native" for the chain\'s own coin, or a token contract\'s address.'
    )
    task_id: str = Field(
        description='Names the work being paid, such as "invoice-42". Recurring work includes '
        'its period, such as "rent-2026-03". A retry never changes it.'
    )

    def on(self, chain: Chain) -> Transfer:
        return Transfer(
            task_id=self.task_id,
            chain=chain,
            recipient=self.recipient_address,
            amount=self.amount,
            token=self.token,
        )


class StatusArguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    execution_id: str | None = Field(
        default=None, description="From an earlier result. Null if you give task_id."
    )
    task_id: str | None = Field(
        default=None, description="As given to the transfer. Null if you give execution_id."
    )

    def ids(self) -> tuple[str | None, str | None]:
        """The execution's and the task's. A model that must fill every field leaves one blank."""
        return _given(self.execution_id), _given(self.task_id)


def _given(text: str | None) -> str | None:
    return text if text and text.strip() else None


def describe_transfer(chain: Chain, prefix: str) -> str:
    return (
        f"Pays from the KeeperHub wallet, not the agent's own, on {chain.name}. A task_id is paid "
        "at most once, so if a result is lost, repeat the call unchanged. Never use a new task_id "
        "for the same work. Recurring work puts its period in task_id. The result's outcome is "
        "succeeded, failed (no money moved), refused (this call did nothing) or unknown (not a "
        "failure: the money may have moved). Do what its conclusion says. To check a payment "
        f"without sending, use {prefix}{STATUS}."
    )


def describe_status(prefix: str) -> str:
    return (
        f"Tells what became of a payment made with {prefix}{TRANSFER}. Give task_id or "
        "execution_id, not both. It never sends. An unknown outcome is not a failure: never pay "
        "the same work under a new task_id. Do what the result's conclusion says."
    )
