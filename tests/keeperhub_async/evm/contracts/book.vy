# pragma version ~=0.4.1
# The balances that every test token keeps. No contract here has a constructor, so its code
# can be placed at any address.

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    value: uint256

balanceOf: public(HashMap[address, uint256])
decimals: public(constant(uint8)) = 6
name: public(constant(String[16])) = "Test dollar"
symbol: public(constant(String[8])) = "USDC"


@internal
def move(sender: address, receiver: address, amount: uint256):
    assert self.balanceOf[sender] >= amount, "transfer amount exceeds balance"
    self.balanceOf[sender] -= amount
    self.balanceOf[receiver] += amount
    log Transfer(sender=sender, receiver=receiver, value=amount)
