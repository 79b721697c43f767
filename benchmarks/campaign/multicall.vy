# pragma version ~=0.4.1
# The one function of Multicall3 that AgentKit calls, for reads only.

struct Call:
    target: address
    allow_failure: bool
    data: Bytes[128]

struct Result:
    success: bool
    data: Bytes[256]


@external
@view
def aggregate3(calls: DynArray[Call, 8]) -> DynArray[Result, 8]:
    results: DynArray[Result, 8] = []
    for call: Call in calls:
        success: bool = False
        data: Bytes[256] = b""
        success, data = raw_call(
            call.target, call.data, max_outsize=256, is_static_call=True, revert_on_failure=False
        )
        assert success or call.allow_failure
        results.append(Result(success=success, data=data))
    return results
