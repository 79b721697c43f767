"""Limits that the host sets on new payments."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeVar

import attrs

from .addresses import parse_address
from .amounts import parse_amount
from .chains import Chain, parse_chain
from .errors import ConfigurationError, InvalidTransfer
from .outcomes import Simulation
from .policy import check_seconds
from .text import quote_value
from .transfer import Transfer, parse_token_name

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

    @property
    def allowed_tokens(self) -> frozenset[str] | None:
        """The tokens that may be paid, or None if any may be."""
        if self.tokens is not None:
            return self.tokens
        # A cap on USDC alone must not leave the native coin uncapped by oversight.
        return frozenset({*self.max_per_transfer, *self.daily_budget}) or None
