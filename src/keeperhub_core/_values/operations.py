"""What every kind of operation has in common, as the user sees it."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import attrs

from .chains import Chain
from .contracts.call import ContractCall
from .transfer import Transfer

AnyOperation: TypeAlias = Transfer | ContractCall
"""What a task asks KeeperHub to do. Each has ``task_id``, ``chain``, ``to_dict`` and a ``str``."""


def operation_from_dict(data: Mapping[str, Any], *, chains: Iterable[Chain] = ()) -> AnyOperation:
    """Read a ``ContractCall`` if ``data`` has the key ``contract``, and otherwise a ``Transfer``.

    Args:
        data: What the operation's ``to_dict`` wrote.
        chains: Any chains of your own that ``data`` may name.

    Raises:
        InvalidTransfer: A key is missing or unknown, or its value is wrong.
        ConfigurationError: It is a contract call, and the ``contracts`` extra is not installed.
    """
    kind = ContractCall if isinstance(data, Mapping) and "contract" in data else Transfer
    return kind.from_dict(data, chains=chains)


@attrs.frozen
class Spending:
    """What an operation takes from the wallet, as the limits count it."""

    recipient: str
    """Who receives or may spend it. This is empty for a contract call that spends nothing."""
    token: str
    """The token's address, or ``"native"``."""
    asset: str
    """The token as people name it: a symbol where it is known, and otherwise its address."""
    amount: Decimal
    """The amount in whole units."""
    is_amount_known: bool = attrs.field(default=True, metadata={"json": False})
    """If False, ``amount`` is zero until the operation's look-ups have been made."""


def known_spending(spending: Spending) -> Spending | None:
    """Return the spending to report, or None if there is none or its amount is not known."""
    return spending if spending.recipient and spending.is_amount_known else None
