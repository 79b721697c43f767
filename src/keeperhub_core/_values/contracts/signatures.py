"""Parses a human-readable signature into the entry that a compiler's JSON ABI would hold.

The syntax is Solidity's, as ethers and viem accept it::

    deposit(uint256 assets, address receiver) payable returns (uint256)
    function swap((address token, uint256 amount)[] calldata legs) external
    error TooSmall(uint256 minimum)
    event Deposit(address indexed owner, uint256 assets)
    struct Leg { address token; uint256 amount; }

Outputs may also follow the inputs directly, as Foundry's ``cast`` has them: ``total()(uint256)``.

This module checks only the syntax. ``abi.py`` checks the types and names, for both sources alike.
"""

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

MAX_LENGTH = 10_000
MAX_DEPTH = 16
_MAX_FIELDS = 50_000

_TOKEN = re.compile(r"[A-Za-z0-9_$]+|\[[0-9]*\]|\S")
_WORD = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_ARRAY_SUFFIX = re.compile(r"\[[0-9]*\]")
_HEADING = re.compile(r"\s*(?:(function|error|event|struct|enum)\s+)?([A-Za-z0-9_$]*)")
_NAMELESS_KINDS = ("constructor", "fallback", "receive")
_MUTABILITIES = ("view", "pure", "payable", "nonpayable", "constant")
_MODIFIERS = ("external", "public", "virtual", "override")


class _Tokens:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is over {MAX_LENGTH:,} characters")
        self._rest = deque(_TOKEN.findall(text))

    def peek(self) -> str:
        return self._rest[0] if self._rest else ""

    def accept(self, *options: str) -> str:
        """Consume and return the next token if it is one of these. Otherwise return ""."""
        return self._rest.popleft() if self.peek() in options else ""

    def accept_matching(self, pattern: re.Pattern[str]) -> str:
        return self._rest.popleft() if pattern.fullmatch(self.peek()) else ""

    def skip(self, *options: str) -> None:
        while self.accept(*options):
            pass

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def unexpected(self, wanted: str) -> ValueError:
        found = repr(self.peek()[:40]) if self._rest else "the end"
        return ValueError(f"expected {wanted}, but found {found}")


def kind_and_name(text: str) -> tuple[str, str]:
    """Say what a line of a human-readable ABI declares, even if the rest cannot be read."""
    kind, name = _HEADING.findall(text[:MAX_LENGTH])[0]
    return kind or (name if name in _NAMELESS_KINDS else "function"), name


class Declarations:
    """The structs and enums of a human-readable ABI, which its signatures can use as types."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines: dict[str, set[str]] = {}
        for line in lines:
            kind, name = kind_and_name(line)
            if kind in ("struct", "enum"):
                self._lines.setdefault(name, set()).add(line)
        # A few structs that each hold several of the next can stand for billions of fields.
        self._fields_left = _MAX_FIELDS

    def parse(self, text: str) -> dict[str, Any]:
        """Like ``parse_signature``, with each struct as a tuple and each enum as a ``uint8``."""
        entry = parse_signature(text)
        self._expand(entry["inputs"] + entry.get("outputs", []), 1)
        return entry

    def _expand(self, parameters: list[dict[str, Any]], depth: int) -> None:
        if parameters and depth > MAX_DEPTH:
            raise ValueError(f"its tuples are nested more than {MAX_DEPTH} deep")
        for parameter in parameters:
            name, bracket, arrays = parameter["type"].partition("[")
            if name in self._lines:
                fields = self._fields(name)
                parameter["type"] = ("tuple" if fields else "uint8") + bracket + arrays
                parameter["components"] = fields
            self._expand(parameter.get("components", []), depth + 1)

    def _fields(self, name: str) -> list[dict[str, Any]]:
        """Return a struct's fields, or none for an enum."""
        line, *others = self._lines[name]
        if others:
            raise ValueError(f"the ABI declares {name} in two ways")
        if self._fields_left < 0:
            raise ValueError(f"the ABI's structs stand for more than {_MAX_FIELDS:,} fields")
        if kind_and_name(line)[0] == "enum":
            return []
        self._fields_left -= line.count(";") + line.count(",") + 1
        try:
            return _struct_fields(_Tokens(line))
        except ValueError as error:
            raise ValueError(f"in the struct {name}, {error}") from None


def _struct_fields(tokens: _Tokens) -> list[dict[str, Any]]:
    tokens.expect("struct")
    tokens.accept_matching(_WORD)
    tokens.expect("{")
    fields = [_parameter(tokens, 1)]
    while tokens.accept(";") and tokens.peek() != "}":
        fields.append(_parameter(tokens, 1))
    tokens.expect("}")
    return fields


def parse_signature(text: str) -> dict[str, Any]:
    """Return the JSON ABI entry for a signature, or raise ``ValueError`` saying what is wrong."""
    tokens = _Tokens(text)
    kind, name = "function", tokens.accept_matching(_WORD)
    if name in ("function", "error", "event") and tokens.peek() != "(":
        kind, name = name, tokens.accept_matching(_WORD)
    if not name:
        raise tokens.unexpected("a name")
    entry: dict[str, Any] = {"type": kind, "name": name, "inputs": _parameters(tokens, 1)}
    if kind == "function":
        tokens.skip(*_MODIFIERS)
        mutability = tokens.accept(*_MUTABILITIES) or "nonpayable"
        entry["stateMutability"] = "view" if mutability == "constant" else mutability
        tokens.skip(*_MODIFIERS)
        has_outputs = tokens.accept("returns") or tokens.peek() == "("
        entry["outputs"] = _parameters(tokens, 1) if has_outputs else []
        if tokens.accept("@"):  # ethers writes a gas limit here, which KeeperHub does not take.
            tokens.accept_matching(re.compile("[0-9]+"))
    elif kind == "event":
        entry["anonymous"] = bool(tokens.accept("anonymous"))
    tokens.accept(";")
    if tokens.peek():
        raise tokens.unexpected("'returns (...)' or the end" if kind == "function" else "the end")
    return entry


def _parameters(tokens: _Tokens, depth: int) -> list[dict[str, Any]]:
    if depth > MAX_DEPTH:
        raise ValueError(f"its tuples are nested more than {MAX_DEPTH} deep")
    tokens.expect("(")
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
