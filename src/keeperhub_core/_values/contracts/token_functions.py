"""Recognising the calls that spend a token, so that they meet the same checks as a transfer.

Tokens extend ERC-20 in a regular way. A variant keeps the verb, may add "From" and then "And..." or
"With...", and keeps the leading arguments: any owner, who gains, and how much. That covers
``transferAndCall``, ``approveAndCall``, ``transferFromWithMemo`` and ``transferWithAuthorization``.

A function with a further address is left out, and so is one such as ``transferTokens``. Bridges and
routers have those, and their first address is often a token and not a recipient.
"""

import re

import attrs

_SPENDING = re.compile(
    r"""
    (?: (?P<moves> transfer | (?:operatorSend | send) (?= \( [a-z,]* uint256,bytes\b ) )  # ERC-777
      | approve | increaseAllowance | increaseApproval )
    (?P<suffix> (?:From)? (?: (?:And|With) [A-Z]\w* )? )
    \( (?P<owner> address, )? address,uint256 (?: ,(?!.*address).* )? \)
    """,
    re.VERBOSE,
)


@attrs.frozen
class TokenFunction:
    """How a function spends the token of its own contract."""

    moves: bool
    """Whether it moves the token now. Otherwise it grants an allowance."""
    position: int
    """Which argument says who gains. The next one is the amount, in base units."""

    @property
    def pays_from_wallet(self) -> bool:
        """Whether it does what a ``Transfer`` does. One that names an owner may move another's."""
        return self.moves and self.position == 0


def token_function(signature: str) -> TokenFunction | None:
    """Describe a function, given its canonical signature, if it is one that spends a token."""
    if not (found := _SPENDING.fullmatch(signature)):
        return None
    if found["owner"] and not (found["suffix"] or found["moves"] == "operatorSend"):
        return None  # In a wallet's ``transfer(address,address,uint256)``, the first is a token.
    return TokenFunction(moves=bool(found["moves"]), position=1 if found["owner"] else 0)
