# pragma version ~=0.4.1
# Like a Safe, this holds the money and logs an inner call's failure instead of reverting.
# It checks no signature.

event ExecutionSuccess:
    txHash: indexed(bytes32)
    payment: uint256

event ExecutionFailure:
    txHash: indexed(bytes32)
    payment: uint256


@external
def execute(to: address, amount: uint256, data: Bytes[128]):
    if raw_call(to, data, value=amount, revert_on_failure=False):
        log ExecutionSuccess(txHash=keccak256(data), payment=0)
    else:
        log ExecutionFailure(txHash=keccak256(data), payment=0)


@external
@payable
def __default__():
    pass
