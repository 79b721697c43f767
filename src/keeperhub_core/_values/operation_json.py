"""The checks that ``Transfer.from_dict`` and ``ContractCall.from_dict`` share."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .chains import Chain, parse_chain
from .errors import InvalidTransfer
from .text import quote_value


def check_keys(data: object, required: Collection[str], optional: Collection[str]) -> None:
    """Refuse a missing key, and also an unknown one, which may be a misspelt part of the order."""
    if not isinstance(data, Mapping):
        raise InvalidTransfer("data", f"give a dictionary, not {quote_value(data)}")
    for key in data:
        if key not in required and key not in optional:
            known = ", ".join((*required, *optional))
            raise InvalidTransfer("data", f"{quote_value(key)} is not a key; the keys are {known}")
    for key in required:
        if key not in data:
            raise InvalidTransfer(key, "it is missing")


def read_chain(data: Mapping[str, Any], chains: Iterable[Chain]) -> Chain:
    """Return the chain that ``data`` names, looking in ``chains`` first.

    A dictionary only names its chain. If it could describe one, its sender could choose which
    token the limits count as USDC.
    """
    name = data["chain"]
    own = (each for each in chains if name in (each.name, each.id, str(each.id)))
    chain = next(own, None) or parse_chain(name)
    if str(data.get("chain_id", chain.id)) != str(chain.id):
        raise InvalidTransfer(
            "chain_id",
            f"{chain.name} has the id {chain.id}, not {quote_value(data['chain_id'])}; "
            "pass a chain of your own in chains=",
        )
    return chain


def require_text(value: object, field: str) -> str:
    """Refuse a JSON number, which a program on its way here may have rounded."""
    if not isinstance(value, str):
        raise InvalidTransfer(
            field, f"write it as a string, since JSON numbers get rounded; got {quote_value(value)}"
        )
    return value
