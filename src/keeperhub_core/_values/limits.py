"""Limits that the host sets on new payments."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

import attrs

from .._runtime.journal import Summary
from .addresses import parse_address
from .amounts import format_amount, parse_amount, total
from .chains import Chain, find_chain, parse_chain
from .errors import ConfigurationError, InvalidTransfer
from .outcomes import Simulation
from .policy import check_seconds
from .reasons import Problem, Reason
from .text import quote_value
from .time import DAY
from .transfer import USDC, Transfer, parse_token_name

T = TypeVar("T")


def _parsed(name: str, values: object, parse: Callable[[Any], T]) -> list[T]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ConfigurationError(f"Limits.{name} must be a list, not {quote_value(values)}")
    try:
        return [parse(value) for value in values]
    except InvalidTransfer as error:
        raise ConfigurationError(f"Limits.{name}: {error.problem}") from None


def _chains(values: Iterable[Chain | str | int] | None) -> frozenset[Chain] | None:
    return None if values is None else frozenset(_parsed("chains", values, parse_chain))


def _tokens(values: Iterable[str] | None) -> frozenset[str] | None:
    return None if values is None else frozenset(_parsed("tokens", values, parse_token_name))


def _recipients(values: Iterable[str] | None) -> frozenset[str] | None:
    if values is None:
        return None
    return frozenset(_parsed("recipients", values, lambda value: parse_address(value, "")))


def _amounts(values: Mapping[str, Decimal | str | int]) -> Mapping[str, Decimal]:
    name = "max_per_transfer and daily_budget"
    if not isinstance(values, Mapping):
        raise ConfigurationError(f"Limits.{name} map tokens to amounts, such as {{'USDC': '50'}}")
    tokens = _parsed(name, values, parse_token_name)
    if len(set(tokens)) < len(tokens):
        raise ConfigurationError(f"Limits.{name} may name a token only once")
    return dict(zip(tokens, _parsed(name, values.values(), parse_amount), strict=True))


@attrs.frozen(kw_only=True)
class Limits:
    """What may be paid. None of these hinders an open send's recovery or a paid task's answer.

    A token is ``"USDC"``, ``"native"`` or an address, and stands for that token on every chain.
    """

    chains: frozenset[Chain] | None = attrs.field(default=None, converter=_chains)
    tokens: frozenset[str] | None = attrs.field(default=None, converter=_tokens)
    """Left out, it allows the tokens that have an amount limit, or any if none has."""
    recipients: frozenset[str] | None = attrs.field(default=None, converter=_recipients)
    max_per_transfer: Mapping[str, Decimal] = attrs.field(
        factory=dict, converter=_amounts, hash=False
    )
    daily_budget: Mapping[str, Decimal] = attrs.field(factory=dict, converter=_amounts, hash=False)
    """Over the last 24 hours. Unresolved payments count as spent, however old."""
    duplicate_window: float | None = None
    """Refuse a task whose twin is unresolved, or was paid within so many seconds."""
    approve: Callable[[Transfer, Simulation], object] | None = None
    """Sees each new payment after its simulation. Only ``True`` lets it be sent."""

    def __attrs_post_init__(self) -> None:
        if self.duplicate_window not in (None, 0):
            check_seconds("Limits.duplicate_window", self.duplicate_window)
        if self.approve is not None and not callable(self.approve):
            raise ConfigurationError("Limits.approve must be a function")


def spending_since(all_limits: Sequence[Limits], now: float) -> float | None:
    """How far back these limits need to see in the journal, if at all."""
    spans = [DAY for limits in all_limits if limits.daily_budget]
    spans += [each.duplicate_window for each in all_limits if each.duplicate_window is not None]
    return now - max(spans) if spans else None


def breach(
    all_limits: Sequence[Limits], transfer: Transfer, spending: Sequence[Summary], now: float
) -> Problem | None:
    others = [other for other in spending if other.task_id != transfer.task_id]
    for check in (_forbidden, _duplicate, _over_budget):
        for limits in all_limits:
            if problem := check(limits, transfer, others, now):
                return problem
    return None


def _names(chain_id: int, token: str, asset: str) -> set[str]:
    """Every name that a limit can give this token. On Arc, the native coin is USDC too."""
    listed = find_chain(str(chain_id))
    return {token, USDC} if asset == USDC or (listed and listed.usdc == token) else {token}


def _forbidden(limits: Limits, transfer: Transfer, *_: object) -> Problem | None:
    names = _names(transfer.chain.id, transfer.token, transfer.asset)
    # A cap on USDC alone must not leave the native coin uncapped by oversight.
    tokens = limits.tokens
    if tokens is None:
        tokens = frozenset({*limits.max_per_transfer, *limits.daily_budget}) or None
    caps = [cap for name, cap in limits.max_per_transfer.items() if name in names]
    if limits.chains is not None and all(transfer.chain.id != each.id for each in limits.chains):
        words = f"the chain {transfer.chain.name}"
    elif tokens is not None and not names & tokens:
        words = f"the token {transfer.asset} (allowed: {', '.join(sorted(tokens)) or 'none'})"
    elif limits.recipients is not None and transfer.recipient not in limits.recipients:
        words = f"the recipient {transfer.recipient}"
    elif caps and transfer.amount > min(caps):
        words = f"more than {format_amount(min(caps))} {transfer.asset} in one transfer"
    else:
        return None
    return Problem(Reason.NOT_ALLOWED, f"The limits do not allow {words}.")


def _counts(other: Summary, since: float) -> bool:
    return other.state == "unresolved" or other.at > since


def _duplicate(
    limits: Limits, transfer: Transfer, others: Sequence[Summary], now: float
) -> Problem | None:
    if limits.duplicate_window is None:
        return None
    work = (transfer.chain.id, transfer.recipient, transfer.amount)
    for other in others:
        same = (other.chain_id, other.recipient, other.amount) == work and (
            other.token == transfer.token or other.asset == transfer.asset
        )
        if same and _counts(other, now - limits.duplicate_window):
            fate = "was just paid" if other.state == "paid" else "is still unresolved"
            return Problem(
                Reason.DUPLICATE,
                f"Task {other.task_id!r} is the same payment, and {fate}.",
                related_task_id=other.task_id,
            )
    return None


def _over_budget(
    limits: Limits, transfer: Transfer, others: Sequence[Summary], now: float
) -> Problem | None:
    names = _names(transfer.chain.id, transfer.token, transfer.asset)
    for name, budget in limits.daily_budget.items():
        if name not in names:
            continue
        if transfer.amount > budget:
            return Problem(
                Reason.NOT_ALLOWED,
                f"The amount is over the whole daily budget of "
                f"{format_amount(budget)} {transfer.asset}.",
            )
        spent = total(
            other.amount
            for other in others
            if name in _names(other.chain_id, other.token, other.asset)
            and _counts(other, now - DAY)
        )
        if total((spent, transfer.amount)) > budget:
            return Problem(
                Reason.OVER_BUDGET,
                f"That would pass the daily budget of {format_amount(budget)} {transfer.asset}: "
                f"{format_amount(spent)} is unresolved or was paid in the last 24 hours.",
            )
    return None
