# pragma version ~=0.4.1
# The gas sponsor's contract, and also the code that the wallet delegates to. Its data begins with a
# signature, a nonce and a deadline, of which it checks only the deadline.

interface Wallet:
    def forward(to: address, amount: uint256, data: Bytes[512]): nonpayable


@external
def execute(wallet: address, to: address, amount: uint256, data: Bytes[512]):
    assert block.timestamp <= convert(slice(data, 81, 4), uint256)
    extcall Wallet(wallet).forward(to, amount, slice(data, 85, len(data) - 85))


@external
def forward(to: address, amount: uint256, data: Bytes[512]):
    raw_call(to, data, value=amount)


@external
@payable
def __default__():
    pass
