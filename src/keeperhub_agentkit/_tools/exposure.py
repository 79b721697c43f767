"""What a tool can spend, compared with its limits when the tool is built.

On a mainnet the total must be bounded. A cap on one payment bounds nothing, since a model can make
many, and neither does a budget for each recipient while the model can name any. These do:

    The tool can spend      Its total is bounded by
    --------------------    -----------------------------------------------------------------
    a token                 A budget, ``ask_above_total``, or a cap with a count limit.
    what limits cannot see  A count limit, with a bound on every argument that can be an amount.
    either                  A person's approval of every call.
"""

import json
from collections.abc import Iterator, Sequence

import attrs

from keeperhub_core import (
    AllowedCall,
    Budget,
    Chain,
    ConfigurationError,
    ContractCall,
    CountLimit,
    Limits,
    Transfer,
)
from keeperhub_core._shared import NATIVE, USDC, checksum_address, is_testnet, token_function

_STORE = "keeperhub limits set FILE"

_ANY_TOKEN = "TOKEN_ADDRESS"


@attrs.frozen
class Exposure:
    """One way in which a tool can spend."""

    chain: Chain
    tokens: tuple[str, ...] | None = None
    """The tokens whose amounts the limits see. None is any token that the model names."""
    call: AllowedCall | None = None
    """The function that is called, or None for a transfer."""
    recipient: str | None = None
    """Who gains, if it is always the same account."""
    is_opaque: bool = False
    """Whether the contract may move funds that the limits do not see, as from an allowance."""
    unbounded_arguments: tuple[str, ...] = ()


def call_exposure(
    call: AllowedCall, *, sends_value: bool, unbounded_arguments: Sequence[str] = ()
) -> Exposure:
    """Describe the calls of one function, whose ``AllowedCall`` names its chain and address."""
    assert call.chain
    if token_function(call.function) and not sends_value:
        return Exposure(call.chain, (call.contract,), call)
    only_sends_value = sends_value and call.function.endswith("()")
    tokens = (NATIVE,) if sends_value else ()
    return Exposure(
        call.chain,
        tokens,
        call,
        is_opaque=not only_sends_value,
        unbounded_arguments=tuple(unbounded_arguments),
    )


def exposure_of(operation: Transfer | ContractCall) -> Exposure:
    """Describe one operation, which a host's payable can put on any chain."""
    if isinstance(operation, Transfer):
        return Exposure(operation.chain, (operation.token,))
    call = AllowedCall(
        contract=operation.contract, function=operation.function, chain=operation.chain
    )
    return call_exposure(call, sends_value=bool(operation.value))


def has_bounded_total(exposure: Exposure, all_limits: Sequence[Limits]) -> bool:
    return is_testnet(exposure.chain) or not _missing_limit(exposure, all_limits)


def require_bounded_total(exposure: Exposure, all_limits: Sequence[Limits]) -> None:
    """Raise ``ConfigurationError``, with the line to add, if the total has no bound."""
    if not is_testnet(exposure.chain) and (advice := _missing_limit(exposure, all_limits)):
        raise ConfigurationError(
            f"Payments on {exposure.chain.name} spend real money, so they need limits that bound "
            f"their total, in the journal ({_STORE}) or of their own. {advice}"
        )


def _missing_limit(exposure: Exposure, all_limits: Sequence[Limits]) -> str | None:
    chain, call = exposure.chain, exposure.call
    chain_lists = [limits.chains for limits in all_limits if limits.chains is not None]
    if any(chain.id not in {each.id for each in chains} for chains in chain_lists):
        return None  # Nothing can be sent on this chain.
    entries = [entry for limits in all_limits for entry in limits.calls if entry.ask]
    if call and any(entry.covers(chain, call.contract, call.function) for entry in entries):
        return None

    token_lists = [each.allowed_tokens for each in all_limits if each.allowed_tokens is not None]
    if exposure.tokens is None and not token_lists:
        return _budget_advice([USDC if chain.usdc else NATIVE if chain.coin else _ANY_TOKEN])
    # Where the native coin is USDC, limits can allow it without naming it.
    tokens = (*token_lists[0], NATIVE) if exposure.tokens is None else exposure.tokens
    unbounded = {
        USDC if token == chain.usdc else token
        for token in tokens
        if all(_token_names(chain, token) & allowed for allowed in token_lists)
        and not _is_bounded(_token_names(chain, token), all_limits)
    }
    if unbounded:
        return _budget_advice(sorted(unbounded))

    if not exposure.is_opaque:
        return None
    assert call
    count_limits = [each for limits in all_limits for each in limits.count_limits]
    cures = [f"fix or bound {path}" for path in exposure.unbounded_arguments]
    if all(each.per_recipient for each in count_limits):  # Such a call has no recipient.
        cures.append('add to the limits: count_limits = [{ count = 10, window = "24h" }]')
    if not cures:
        return None
    return (
        f"Budgets cannot see what {call.function} moves. Give its entry in calls ask = true, "
        f"or {', and '.join(cures)}"
    )


def why_forbidden(exposures: Sequence[Exposure], all_limits: Sequence[Limits]) -> str | None:
    """Return the changes to a limits file without which the tool could never send."""
    changes = [
        change for limits in all_limits for each in exposures for change in _changes(each, limits)
    ]
    return "\n\n".join(dict.fromkeys(changes)) or None


def _changes(exposure: Exposure, limits: Limits) -> Iterator[str]:
    chain, call, recipient = exposure.chain, exposure.call, exposure.recipient
    if limits.chains is not None and chain.id not in {each.id for each in limits.chains}:
        yield f'Add "{chain.name}" to chains.'
    if recipient and limits.recipients is not None and recipient not in limits.recipients:
        yield f'Add "{checksum_address(recipient)}" to recipients.'
    if call is None:
        return
    contract = USDC if call.contract == chain.usdc else checksum_address(call.contract)
    if call.contract in limits.blocked_recipients:
        yield f'Remove "{contract}" from blocked_recipients.'
    # A call of a token's own function always spends, but the value of any other call may be zero.
    tokens = limits.allowed_tokens if token_function(call.function) else None
    if tokens is not None and not _token_names(chain, call.contract) & tokens:
        yield f'Give "{contract}" an amount in daily_budget, and add it to any list of tokens.'
    if not any(entry.covers(chain, call.contract, call.function) for entry in limits.calls):
        keys = {"contract": contract, "function": call.function, "chain": chain.name}
        yield "\n".join(["[[calls]]", *(f'{key} = "{value}"' for key, value in keys.items())])


def _token_names(chain: Chain, token: str) -> set[str]:
    """Return every name by which a limit can refer to the token on this chain."""
    if token in (USDC, chain.usdc):
        return {USDC, chain.usdc or USDC}
    return {NATIVE, USDC} if token == NATIVE and chain.coin == USDC else {token}


def _is_bounded(names: set[str], all_limits: Sequence[Limits]) -> bool:
    recipients_are_listed = any(limits.recipients is not None for limits in all_limits)

    def covers_everyone(limit: Budget | CountLimit) -> bool:
        return recipients_are_listed or not limit.per_recipient

    totals = [each for limits in all_limits for each in limits.all_budgets + limits.ask_above_total]
    counts = [each for limits in all_limits for each in limits.count_limits]
    is_capped = any(names & limits.max_per_transfer.keys() for limits in all_limits)
    return any(each.token in names and covers_everyone(each) for each in totals) or (
        is_capped and any(map(covers_everyone, counts))
    )


def _budget_advice(tokens: Sequence[str]) -> str:
    amounts = {token: "200" if token == USDC else "0.01" for token in tokens}
    table = ", ".join(f'{token} = "{amount}"' for token, amount in amounts.items())
    return (
        f"With amounts of your choice, pass limits=Limits(daily_budget={json.dumps(amounts)}), "
        f"or add this line to the limits file: daily_budget = {{ {table} }}"
    )
