"""The checks that ``Transfer.from_dict`` and ``ContractCall.from_dict`` share."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from .chains import Chain, parse_chain
from .errors import InvalidTransfer
from .structuring import Mismatch, structure
from .text import quote_value

T = TypeVar("T")


def read_fields(data: object, shape: type[T], name: str = "") -> T:
    """Return the data in this shape, or raise ``InvalidTransfer`` that names the key."""
    try:
        return structure(data, shape, name)
    except Mismatch as error:
        raise InvalidTransfer(error.path or "data", error.problem) from None


def read_chain(data: Mapping[str, Any], chains: Iterable[Chain]) -> Chain:
    """Return the chain that ``data`` names, looking in ``chains`` first.

    A dictionary only names its chain. If it could describe one, its sender could choose which
    token the limits count as USDC.
    """
    name = data["chain"]
    own = (each for each in chains if name in (each.name, each.id, str(each.id)))
    chain = next(own, None) or parse_chain(name)
    if data.get("chain_id", chain.id) not in (chain.id, str(chain.id)):
        raise InvalidTransfer(
            "chain_id",
            f"{chain.name} has the id {chain.id}, not {quote_value(data['chain_id'])}; "
            "pass a chain of your own in chains=",
        )
    return chain
