# pragma version ~=0.4.1
# A token that refuses by returning false: the transaction succeeds and nothing moves.

from . import book

initializes: book
exports: book.__interface__


@external
def transfer(receiver: address, amount: uint256) -> bool:
    return False
