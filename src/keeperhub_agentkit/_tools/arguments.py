"""The arguments of the transfer and status tools, in the forms in which models send them."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

from keeperhub_core import Chain, Transfer
from keeperhub_core._shared import NATIVE, USDC

from .._registry.results import FIRST_UNSAFE_INTEGER

TRANSFER = "keeperhub_transfer"
STATUS = "keeperhub_get_execution_status"
PAY = "keeperhub_pay"
LIST_PAYABLES = "keeperhub_list_payables"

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
        raise PydanticCustomError("null_task_id", "give the user's own reference for this work")
    return text


Digits = Annotated[str, BeforeValidator(_integer_to_digits)]
"""A string. A JSON integer is taken as its digits, unless a JSON parser may have rounded it."""

TaskId = Annotated[Digits, AfterValidator(_refuse_null_word)]
"""The task id of a payment. A word such as "null" is refused, since status ignores it."""

OptionalId = Annotated[Digits | None, AfterValidator(_none_if_null_word)]
OptionalText = OptionalId


def _remove_titles(schema: dict[str, Any]) -> None:
    for each in (schema, *schema["properties"].values()):
        each.pop("title", None)


ARGUMENTS = ConfigDict(extra="forbid", protected_namespaces=(), json_schema_extra=_remove_titles)
"""Refuses unknown fields, and leaves out pydantic's titles, which only repeat the fields' names."""


class TransferArguments(BaseModel):
    # Only the labels have defaults. If the token had one, forgetting it could turn 100 USDC into
    # 100 ETH. No description has an example, because a small model would send it.
    model_config = ARGUMENTS

    recipient_address: str = Field(description="The payee: 0x and 40 hexadecimal digits.")
    amount: Digits = Field(
        description="A decimal string, in whole tokens, not cents or base units."
    )
    token: str = Field(
        description='"USDC", "native" for the chain\'s own coin, or a token contract\'s address.'
    )
    task_id: TaskId = Field(
        description="The user's own reference for this payment, copied exactly, with its period "
        "if it recurs. A retry never changes it."
    )
    payee: OptionalText = Field(default=None, description="Their name, if the user gave it.")
    memo: OptionalText = Field(default=None, description="What it is for, if the user said.")

    def to_transfer(self, chain: Chain) -> Transfer:
        # Arc's coin is called USDC, but that name means the token contract on every chain.
        is_coin = chain.coin and self.token.strip().upper() == chain.coin.upper() != USDC
        return Transfer(
            task_id=self.task_id,
            chain=chain,
            recipient=self.recipient_address,
            amount=self.amount,
            token=NATIVE if is_coin else self.token,
            payee=self.payee,
            memo=self.memo,
            labels_by_model=True,
        )


class StatusArguments(BaseModel):
    model_config = ARGUMENTS

    execution_id: OptionalId = Field(
        default=None, description="From an earlier result. Null if you give task_id."
    )
    task_id: OptionalId = Field(
        default=None, description="As given to the transfer. Null if you give execution_id."
    )
