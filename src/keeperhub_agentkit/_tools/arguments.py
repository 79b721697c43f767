"""The arguments of the transfer and status tools."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from keeperhub_core import Chain, Transfer
from keeperhub_core.parsing import as_execution_id

from .._errors import InvalidToolArguments

TRANSFER = "keeperhub_transfer"
STATUS = "keeperhub_get_execution_status"


class TransferArguments(BaseModel):
    # Every field is required, and unknown fields are refused. If a misspelt token field were
    # dropped and the native coin were the default, 100 USDC would become 100 ETH.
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

    def to_transfer(self, chain: Chain) -> Transfer:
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

    def ids(self) -> dict[str, Any]:
        """Return the id that was given. A model that must fill every field leaves one blank."""
        ids = {name: text for name, text in self if text and text.strip()}
        if len(ids) != 1:
            raise InvalidToolArguments(STATUS, ("give exactly one of task_id and execution_id",))
        if "execution_id" in ids and not as_execution_id(ids["execution_id"].strip()):
            raise InvalidToolArguments(STATUS, ("execution_id: copy it from an earlier result",))
        return ids
