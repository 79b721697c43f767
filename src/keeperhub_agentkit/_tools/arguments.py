"""The arguments of the transfer and status tools, in the forms in which models send them."""

from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

from keeperhub_core import Chain, Transfer
from keeperhub_core.parsing import NATIVE, USDC

from .._registry.results import FIRST_UNSAFE_INTEGER

TRANSFER = "keeperhub_transfer"
STATUS = "keeperhub_get_execution_status"

# A model that must fill in every field writes one of these where it has no value.
_NULL_WORDS = ("", "null", "none", "nil", "undefined")


def _integer_to_digits(value: object) -> object:
    if type(value) is int and abs(value) < FIRST_UNSAFE_INTEGER:
        return str(value)
    if type(value) is int or type(value) is float:
        raise PydanticCustomError(
            "inexact_number",
            'this JSON number may have been rounded; write it as a string, such as "{digits}"',
            {"digits": format(Decimal(value if type(value) is int else str(value)), "f")},
        )
    return value


def _none_if_null_word(text: str | None) -> str | None:
    return None if text is None or text.strip().lower() in _NULL_WORDS else text


def _refuse_null_word(text: str) -> str:
    if _none_if_null_word(text) is None:
        raise PydanticCustomError(
            "null_task_id", 'give text that names this work, such as "invoice-42"'
        )
    return text


Digits = Annotated[str, BeforeValidator(_integer_to_digits)]
"""A string. A JSON integer is taken as its digits, unless a JSON parser may have rounded it."""

TaskId = Annotated[Digits, AfterValidator(_refuse_null_word)]
"""The task id of a payment. A word such as "null" is refused, since status ignores it."""

_OptionalId = Annotated[Digits | None, AfterValidator(_none_if_null_word)]


class TransferArguments(BaseModel):
    # Every field is required, and unknown fields are refused. If a misspelt token field were
    # dropped and the native coin were the default, 100 USDC would become 100 ETH.
    model_config = ConfigDict(extra="forbid")

    recipient_address: str = Field(description="The payee: 0x and 40 hexadecimal digits.")
    amount: Digits = Field(description='In whole units, as a string: "1.5" is 1.5 USDC or 1.5 ETH.')
    token: str = Field(
        description='"USDC", "native" for the chain\'s own coin, or a token contract\'s address.'
    )
    task_id: TaskId = Field(
        description='Names the work being paid, such as "invoice-42". Recurring work includes '
        'its period, such as "rent-2026-03". A retry never changes it.'
    )

    def to_transfer(self, chain: Chain) -> Transfer:
        # Arc's coin is called USDC, but that name means the token contract on every chain.
        is_coin = chain.coin and self.token.strip().upper() == chain.coin.upper() != USDC
        return Transfer(
            task_id=self.task_id,
            chain=chain,
            recipient=self.recipient_address,
            amount=self.amount,
            token=NATIVE if is_coin else self.token,
        )


class StatusArguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    execution_id: _OptionalId = Field(
        default=None, description="From an earlier result. Null if you give task_id."
    )
    task_id: _OptionalId = Field(
        default=None, description="As given to the transfer. Null if you give execution_id."
    )
