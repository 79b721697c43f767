# pragma version ~=0.4.1
# A vault that gives one share for each base unit of Base Sepolia's USDC.

from ethereum.ercs import IERC20

event Deposit:
    sender: indexed(address)
    owner: indexed(address)
    assets: uint256
    shares: uint256

USDC: constant(address) = 0x036CbD53842c5426634e7929541eC2318f3dCF7e

balanceOf: public(HashMap[address, uint256])


@external
def deposit(assets: uint256, receiver: address) -> uint256:
    assert extcall IERC20(USDC).transferFrom(msg.sender, self, assets)
    self.balanceOf[receiver] += assets
    log Deposit(sender=msg.sender, owner=receiver, assets=assets, shares=assets)
    return assets
