"""What every kind of operation has in common, as the user sees it."""

from decimal import Decimal
from typing import TypeAlias

import attrs

from .._contracts.call import ContractCall
from .transfer import Transfer

AnyOperation: TypeAlias = Transfer | ContractCall
"""What a task asks KeeperHub to do. Each has ``task_id``, ``chain``, ``to_dict`` and a ``str``."""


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
