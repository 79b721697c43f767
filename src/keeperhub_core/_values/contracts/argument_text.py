"""Reads an argument as people type it on a command line: as Foundry's ``cast`` takes it, or JSON.

[0x12..., 0x34...]        An array
(0x12..., 5, [true])      A tuple, which may also be in square brackets
["a, b", plain words]     Text needs quotes only if it holds a comma, a bracket or a quote
{"to": "0x12...", ...}    A tuple by its fields' names. The whole argument must then be JSON.
"""

import json
import re
from collections import deque
from typing import Any

from ..text import load_json, quote_value
from .errors import InvalidCall
from .parameters import Parameter

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|'[^']*+'|[^\s,\[\]()"'][^,\[\]()"']*+|\S""")
_CLOSING = {"[": "]", "(": ")"}
_JSON_OBJECT = re.compile(r'(?:^|[\[,])\s*+\{\s*+"')


def parse_argument(parameter: Parameter, text: str, field: str) -> Any:
    """Return the Python value that ``text`` spells, or raise ``InvalidCall``."""
    if not (parameter.element or parameter.components):
        return parameter.from_json(_bare_word(parameter, text), field)
    try:
        if "tuple" in parameter.type and _JSON_OBJECT.search(text):
            value = load_json(text)
        else:
            tokens = deque(token.strip() for token in _TOKEN.findall(text))
            value = _value(parameter, tokens)
            if tokens:
                raise _unexpected("the end", tokens[0])
    except RecursionError:
        raise InvalidCall(
            field, f"it is nested more deeply than {parameter.canonical_type}"
        ) from None
    except ValueError as error:
        raise InvalidCall(
            field,
            f"it cannot be read as {parameter.canonical_type} ({error}); write an array as "
            "'[1,2]' and a tuple as '(1,2)', in quotes",
        ) from None
    return parameter.from_json(value, field)


def _value(parameter: Parameter, tokens: deque[str]) -> object:
    token = _take(tokens)
    if parameter.element or parameter.components:
        if token != "[" and (token != "(" or parameter.element):
            raise _unexpected("'['" if parameter.element else "'('", token)
        return _items(parameter, tokens, _CLOSING[token])
    if token in ("", *",[]()\"'"):
        raise _unexpected(f"a value of type {parameter.type}", token)
    if token[0] in "\"'":
        return json.loads(token) if token[0] == '"' else token[1:-1]
    if "int" in parameter.type and re.fullmatch("0[0-9]+", token):
        raise ValueError(f"{token[:20]} looks like the rest of a number; leave out its commas")
    return _bare_word(parameter, token)


def _items(parameter: Parameter, tokens: deque[str], closing: str) -> list[object]:
    element, fields = parameter.element, iter(parameter.components)
    items: list[object] = []
    while not tokens or tokens[0] != closing:
        if items and (token := _take(tokens)) != ",":
            raise _unexpected(f"',' or '{closing}'", token)
        if not (item := element or next(fields, None)):
            raise ValueError("a tuple has too many values")
        items.append(_value(item, tokens))
    tokens.popleft()
    return items


def _bare_word(parameter: Parameter, word: str) -> object:
    return word == "true" if parameter.type == "bool" and word in ("true", "false") else word


def _take(tokens: deque[str]) -> str:
    return tokens.popleft() if tokens else ""


def _unexpected(wanted: str, token: str) -> ValueError:
    return ValueError(f"expected {wanted}, but found {quote_value(token) if token else 'the end'}")
