# pragma version ~=0.4.1
# A token that keeps 1% of every transfer.

from . import book

initializes: book
exports: book.__interface__


@external
def transfer(receiver: address, amount: uint256) -> bool:
    fee: uint256 = amount // 100
    book.move(msg.sender, self, fee)
    book.move(msg.sender, receiver, amount - fee)
    return True
