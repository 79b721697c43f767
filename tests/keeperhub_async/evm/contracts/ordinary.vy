# pragma version ~=0.4.1
# A token that behaves.

from . import book

initializes: book
exports: book.__interface__


@external
def transfer(receiver: address, amount: uint256) -> bool:
    book.move(msg.sender, receiver, amount)
    return True
