# pragma version ~=0.4.1
# A token whose transfer returns nothing, like USDT.

from . import book

initializes: book
exports: book.__interface__


@external
def transfer(receiver: address, amount: uint256):
    book.move(msg.sender, receiver, amount)
