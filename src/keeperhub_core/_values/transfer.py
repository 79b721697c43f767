"""A transfer. It is validated when it is built, and its fields have one canonical form."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NotRequired, Self, TypedDict

import attrs

from .addresses import ZERO_ADDRESS, is_address, parse_address
from .amounts import decimals_of, format_amount, parse_amount
from .chains import CHAINS, Chain, parse_chain
from .errors import InvalidTransfer, RefusedRecipient
from .json_values import read_chain, read_fields
from .labels import labels_in, labels_of, parse_labels
from .recipients import USDC_HOMES, parse_allow_burn, recipient_problem
from .structuring import NumberText
from .text import quote_value

NATIVE = "native"
USDC = "USDC"
MAX_TASK_ID = 255

# What JavaScript's trim() removes. Python's strip() differs, and the key must match other clients'.
_SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_COIN_PLACEHOLDERS = (ZERO_ADDRESS, "0x" + "e" * 40)


class _Json(TypedDict):
    task_id: Any
    chain: Any
    recipient: Any
    amount: NumberText
    token: Any
    chain_id: NotRequired[Any]
    asset: NotRequired[Any]
    allow_burn: NotRequired[bool]
    payee: NotRequired[Any]
    memo: NotRequired[Any]
    labels_by_model: NotRequired[bool]


@attrs.frozen(init=False, repr=False)
class Transfer:
    """One piece of work: pay ``amount`` of ``token`` to ``recipient``, once per ``task_id``.

    The fields hold the canonical form: a ``Chain``, lower-case addresses, a ``Decimal`` in whole
    units, and a ``token`` that is a contract's address or ``"native"``.

    Args:
        task_id: Names this payment for ever, in up to 255 characters. A retry keeps it.
        chain: A name such as ``"base-sepolia"``, a chain id or a ``Chain``.
        recipient: The address to pay.
        amount: The amount in whole units, as a ``str``, an ``int`` or a ``Decimal``.
        token: ``"USDC"``, ``"native"`` for the chain's own coin, or a token's address.
        allow_burn: Lets the recipient be a burn address. It is no part of the task's identity.
        payee: Who is paid, in up to 200 characters. Like ``memo``, it is a label for people to
            read, which is never sent and is no part of the task's identity.
        memo: What the payment is for, in up to 1,000 characters.
        labels_by_model: Tells an approver that a model wrote ``payee`` and ``memo``.

    Raises:
        InvalidTransfer: A field is wrong. The error names it.
    """

    task_id: str
    chain: Chain
    recipient: str
    amount: Decimal
    token: str
    allow_burn: bool = attrs.field(default=False, eq=False, kw_only=True)
    payee: str | None = attrs.field(default=None, eq=False, kw_only=True)
    memo: str | None = attrs.field(default=None, eq=False, kw_only=True)
    labels_by_model: bool = attrs.field(default=False, eq=False, kw_only=True)

    def __init__(
        self,
        *,
        task_id: str,
        chain: Chain | str | int,
        recipient: str,
        amount: Decimal | str | int,
        token: str,
        allow_burn: bool = False,
        payee: str | None = None,
        memo: str | None = None,
        labels_by_model: bool = False,
    ) -> None:
        chain = parse_chain(chain)
        self.__attrs_init__(
            parse_task_id(task_id),
            chain,
            parse_address(recipient, "recipient"),
            parse_amount(amount),
            parse_token(token, chain),
            allow_burn=parse_allow_burn(allow_burn),
            **parse_labels(payee, memo, labels_by_model),
        )
        decimals = self.decimals
        if decimals is not None and decimals_of(self.amount) > decimals:
            raise InvalidTransfer(
                "amount",
                f"{format_amount(self.amount)} has too many decimals: {self.asset} has {decimals}; "
                "round it first",
            )
        if problem := recipient_problem(self.recipient, self.token, chain, allow_burn):
            raise RefusedRecipient("recipient", problem, self)

    @property
    def decimals(self) -> int | None:
        """The asset's decimals, where they are known without asking anyone."""
        if self.token == NATIVE:
            return 18
        return self.chain.usdc_decimals if self.token == self.chain.usdc else None

    @property
    def asset(self) -> str:
        """The asset as people name it: a symbol where it is known, else the token's address."""
        if self.token == NATIVE:
            return self.chain.coin or NATIVE
        return USDC if self.token == self.chain.usdc else self.token

    @property
    def idempotency_key(self) -> str:
        """The key by KeeperHub's published recipe, which other clients derive in the same way."""
        task = self.task_id.replace("%", "%25").replace("|", "%7C")
        token = "" if self.token == NATIVE else self.token
        text = f"{task}|{self.chain.id}|{self.recipient}|{format_amount(self.amount)}|{token}"
        return hashlib.sha256(text.encode()).hexdigest()

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types, with the chain's id and the asset's name."""
        return {
            "task_id": self.task_id,
            "chain": self.chain.name,
            "chain_id": self.chain.id,
            "recipient": self.recipient,
            "amount": format_amount(self.amount),
            "token": self.token,
            "asset": self.asset,
            **({"allow_burn": True} if self.allow_burn else {}),
            **labels_of(self),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, chains: Iterable[Chain] = ()) -> Self:
        """Read what ``to_dict`` wrote, with the same checks as the constructor.

        Args:
            data: The fields, with the amount as a string. ``chain_id`` and ``asset`` may be left
                out, and must agree with the other fields if they are given.
            chains: Any chains of your own that ``data`` may name.

        Raises:
            InvalidTransfer: A key is missing or unknown, or its value is wrong.
        """
        data = read_fields(data, _Json)
        transfer = cls(
            task_id=data["task_id"],
            chain=read_chain(data, chains),
            recipient=data["recipient"],
            amount=data["amount"],
            token=data["token"],
            allow_burn=data.get("allow_burn", False),
            **labels_in(data),
        )
        if data.get("asset", transfer.asset) != transfer.asset:
            raise InvalidTransfer(
                "asset",
                f"the token is {transfer.asset}, not {quote_value(data['asset'])}; correct one of "
                "them, or pass a chain of your own in chains=",
            )
        return transfer

    def __repr__(self) -> str:
        token = USDC if self.token == self.chain.usdc else self.token
        return (
            f"Transfer(task_id={self.task_id!r}, chain={self.chain.name!r}, "
            f"recipient={self.recipient!r}, amount={format_amount(self.amount)!r}, token={token!r})"
        )

    def __str__(self) -> str:
        return f"{format_amount(self.amount)} {self.asset} to {self.recipient} on {self.chain.name}"


def parse_task_id(value: object) -> str:
    """Return the task id without surrounding spaces, or raise ``InvalidTransfer``."""
    if not isinstance(value, str) or not (task_id := value.strip(_SPACE)):
        raise InvalidTransfer(
            "task_id",
            f"give text that names this work, not {quote_value(value)}",
        )
    if len(task_id) > MAX_TASK_ID:
        raise InvalidTransfer("task_id", f"it is over {MAX_TASK_ID} characters; shorten it")
    if _UNPRINTABLE.search(task_id):
        raise InvalidTransfer(
            "task_id", f"{quote_value(value)} holds a control character; remove it"
        )
    return task_id


def parse_token_name(value: object) -> str:
    """Return ``"native"``, ``"USDC"`` or a lower-case address, or raise ``InvalidTransfer``."""
    text = value.strip() if isinstance(value, str) else ""
    for name in (NATIVE, USDC):
        if text.lower() == name.lower():
            return name
    if not is_address(text) or text.lower() in _COIN_PLACEHOLDERS:
        raise InvalidTransfer(
            "token",
            f"{quote_value(value)} is not a token; give a contract's address, 'USDC', "
            "or 'native' for the chain's own coin",
        )
    return parse_address(text, "token")


def parse_token(value: object, chain: Chain) -> str:
    token = parse_token_name(value)
    if token == NATIVE and chain.coin is None:
        raise InvalidTransfer("token", f"{chain.name} has no native coin; give a token's address")
    if token == USDC:
        if chain.usdc is None:
            raise InvalidTransfer(
                "token", f"KeeperHub lists no USDC on {chain.name}; give the token's address"
            )
        return chain.usdc
    if token != chain.usdc and token in USDC_HOMES and chain in CHAINS:
        raise InvalidTransfer(
            "token",
            f"{token} is USDC on {USDC_HOMES[token].name}, not on {chain.name}; "
            "check the chain, or write 'USDC'",
        )
    return token
