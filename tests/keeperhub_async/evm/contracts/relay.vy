# pragma version ~=0.4.1
# A sponsor's relay, and also the code that the wallet delegates to. It checks no signature.

interface Wallet:
    def execute(to: address, amount: uint256, data: Bytes[128]): nonpayable


@external
def relay(wallet: address, to: address, amount: uint256, data: Bytes[128]):
    extcall Wallet(wallet).execute(to, amount, data)


@external
def execute(to: address, amount: uint256, data: Bytes[128]):
    raw_call(to, data, value=amount)


@external
@payable
def __default__():
    pass
