"""Parses a human-readable signature into the entry that a compiler's JSON ABI would hold.

The syntax is Solidity's, as ethers and viem accept it::

    deposit(uint256 assets, address receiver) payable returns (uint256)
    function swap((address token, uint256 amount)[] calldata legs) external
    error TooSmall(uint256 minimum)
    event Deposit(address indexed owner, uint256 assets)

This module checks only the syntax. ``abi.py`` checks the types and names, for both sources alike.
"""

import re
from collections import deque
from typing import Any

MAX_LENGTH = 10_000
MAX_DEPTH = 16

_TOKEN = re.compile(r"[A-Za-z0-9_$]+|\[[0-9]*\]|\S")
_WORD = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_ARRAY_SUFFIX = re.compile(r"\[[0-9]*\]")
_MUTABILITIES = ("view", "pure", "payable", "nonpayable")


class _Tokens:
    def __init__(self, text: str) -> None:
        self._rest = deque(_TOKEN.findall(text))

    def peek(self) -> str:
        return self._rest[0] if self._rest else ""

    def accept(self, *options: str) -> str:
        """Consume and return the next token if it is one of these. Otherwise return ""."""
        return self._rest.popleft() if self.peek() in options else ""

    def accept_matching(self, pattern: re.Pattern[str]) -> str:
        return self._rest.popleft() if pattern.fullmatch(self.peek()) else ""

    def unexpected(self, wanted: str) -> ValueError:
        found = repr(self.peek()[:40]) if self._rest else "the end"
        return ValueError(f"expected {wanted}, but found {found}")


def parse_signature(text: str) -> dict[str, Any]:
    """Return the JSON ABI entry for a signature, or raise ``ValueError`` saying what is wrong."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH:,} characters")
    tokens = _Tokens(text)
    kind, name = "function", tokens.accept_matching(_WORD)
    if name in ("function", "error", "event") and tokens.peek() != "(":
        kind, name = name, tokens.accept_matching(_WORD)
    if not name:
        raise tokens.unexpected("a name")
    entry: dict[str, Any] = {"type": kind, "name": name, "inputs": _parameters(tokens, 1)}
    if kind == "function":
        tokens.accept("external", "public")
        entry["stateMutability"] = tokens.accept(*_MUTABILITIES) or "nonpayable"
        tokens.accept("external", "public")
        entry["outputs"] = _parameters(tokens, 1) if tokens.accept("returns") else []
    elif kind == "event":
        entry["anonymous"] = bool(tokens.accept("anonymous"))
    tokens.accept(";")
    if tokens.peek():
        raise tokens.unexpected("'returns (...)' or the end" if kind == "function" else "the end")
    return entry


def _parameters(tokens: _Tokens, depth: int) -> list[dict[str, Any]]:
    if depth > MAX_DEPTH:
        raise ValueError(f"its tuples are nested more than {MAX_DEPTH} deep")
    if not tokens.accept("("):
        raise tokens.unexpected("'('")
    if tokens.accept(")"):
        return []
    parameters = [_parameter(tokens, depth)]
    while tokens.accept(","):
        parameters.append(_parameter(tokens, depth))
    if not tokens.accept(")"):
        raise tokens.unexpected("',' or ')'")
    return parameters


def _parameter(tokens: _Tokens, depth: int) -> dict[str, Any]:
    parameter: dict[str, Any]
    if tokens.accept("tuple") or tokens.peek() == "(":
        parameter = {"type": "tuple", "components": _parameters(tokens, depth + 1)}
    elif base := tokens.accept_matching(_WORD):
        parameter = {"type": base}
        if base == "address":
            tokens.accept("payable")
    else:
        raise tokens.unexpected("a type")
    while suffix := tokens.accept_matching(_ARRAY_SUFFIX):
        parameter["type"] += suffix
    parameter["indexed"] = tokens.accept("indexed", "memory", "calldata") == "indexed"
    parameter["name"] = tokens.accept_matching(_WORD)
    return parameter
