"""A parameter of a function, error or event, and the values that it accepts.

A value has two forms. In Python it is an int, bool, str or bytes, or a sequence of those. In JSON,
which KeeperHub, the journal and agents use, integers are decimal strings and bytes are 0x hex.
Neither form needs eth-abi, so a stored call can be loaded and shown without it.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import attrs

from ..addresses import ZERO_ADDRESS, parse_address
from ..errors import ConfigurationError
from ..text import counted, quote_value
from .errors import InvalidCall, as_invalid_call

_INTEGER = re.compile(r"-?[0-9]{1,78}")
_HEX = re.compile(r"0x(?:[0-9a-fA-F]{2})*")


@attrs.frozen
class Parameter:
    """One input or output, as a compiler's JSON ABI describes it.

    Attributes:
        name: Its name, which may be empty.
        type: Its type, such as ``uint256``, ``address[]`` or ``tuple[2]``.
        components: The fields of a tuple, or of each tuple in an array.
        indexed: Whether an event logs it as a topic.
    """

    name: str
    type: str
    components: tuple["Parameter", ...] = ()
    indexed: bool = False

    @property
    def canonical_type(self) -> str:
        """The type as a signature writes it, such as ``(address,uint256)[]``."""
        fields = ",".join(each.canonical_type for each in self.components)
        return self.type.replace("tuple", f"({fields})")

    @property
    def element(self) -> Self | None:
        """The parameter that describes an array's elements, or None if this is not an array."""
        element_type = self.type.rpartition("[")[0]
        return attrs.evolve(self, type=element_type) if element_type else None

    @property
    def length(self) -> int | None:
        """The length of a fixed-size array, and None for any other type."""
        digits = self.type.rpartition("[")[2].removesuffix("]")
        return int(digits) if digits.isdigit() else None

    def check(self, value: object, field: str = "value") -> Any:
        """Check a Python value strictly, and return it with arrays and tuples as tuples.

        Args:
            value: The value. A tuple may be given as a sequence, or as a mapping by field name.
            field: What an error calls the value.

        Raises:
            InvalidCall: The value has the wrong type, length or range.
        """
        return self._convert(value, field, _check_scalar, tuple)

    def from_json(self, value: object, field: str = "value") -> Any:
        """Turn a JSON value into a Python one, with arrays as lists and tuples as tuples.

        Raises:
            InvalidCall: The value has the wrong shape for this type.
        """
        return self._convert(value, field, _scalar_from_json, list)

    def restore(self, value: object) -> Any:
        """Like ``from_json``, but with arrays as tuples, which is how ``check`` returns them."""
        return self._convert(value, "value", _scalar_from_json, tuple)

    def to_json(self, value: Any) -> Any:
        """Turn a Python value into JSON. A tuple whose fields all have names becomes an object."""
        if element := self.element:
            return [element.to_json(item) for item in value]
        if self.type == "tuple":
            pairs = zip(self.components, value, strict=True)
            items = [component.to_json(item) for component, item in pairs]
            names = [component.name for component in self.components]
            return dict(zip(names, items, strict=True)) if all(names) else items
        if isinstance(value, bytes):
            return "0x" + value.hex()
        return value if isinstance(value, bool) else str(value)

    def _convert(
        self,
        value: object,
        field: str,
        convert_scalar: Callable[[str, object, str], object],
        array: Callable[[Iterable[Any]], Sequence[Any]],
    ) -> Any:
        if element := self.element:
            items = self._items(value, field, self.length)
            return array(
                element._convert(item, f"{field}[{index}]", convert_scalar, array)
                for index, item in enumerate(items)
            )
        if self.type != "tuple":
            return convert_scalar(self.type, value, field)
        if isinstance(value, Mapping):
            value = self._fields_in_order(value, field)
        items = self._items(value, field, len(self.components))
        return tuple(
            component._convert(
                item,
                f"{field}.{component.name}" if component.name else f"{field}[{index}]",
                convert_scalar,
                array,
            )
            for index, (component, item) in enumerate(zip(self.components, items, strict=True))
        )

    def _items(self, value: object, field: str, length: int | None) -> Sequence[object]:
        if not isinstance(value, list | tuple):
            raise InvalidCall(
                field, f"give a list for {self.canonical_type}, not {quote_value(value)}"
            )
        if length is not None and len(value) != length:
            raise InvalidCall(
                field, f"{self.canonical_type} takes {counted(length, 'value')}, not {len(value)}"
            )
        return value

    def _fields_in_order(self, value: Mapping[Any, object], field: str) -> list[object]:
        # KeeperHub gives these keys to the fields of a result that have no name.
        names = [each.name or f"unnamedOutput{n}" for n, each in enumerate(self.components)]
        if set(value) == set(names):
            return [value[name] for name in names]
        if not all(component.name for component in self.components):
            raise InvalidCall(field, f"give a list, since {self.canonical_type} has unnamed fields")
        raise InvalidCall(
            field, f"give exactly the keys {', '.join(names)}, not {quote_value(list(value))}"
        )


def as_tuple(parameters: Iterable[Parameter]) -> Parameter:
    """A list of parameters as one tuple, which is how the ABI itself treats it."""
    return Parameter("", "tuple", tuple(parameters))


def with_positional_names(parameters: Iterable[Parameter]) -> tuple[Parameter, ...]:
    """The same parameters, named ``arg0``, ``arg1`` and so on at every depth."""
    return tuple(
        Parameter(f"arg{index}", each.type, with_positional_names(each.components))
        for index, each in enumerate(parameters)
    )


def _check_scalar(abi_type: str, value: object, field: str) -> object:
    # KeeperHub's encoders read "no" as true and round large numbers, so nothing is coerced here.
    if abi_type == "address":
        return _address(value, field)
    if abi_type.startswith("bytes"):
        return _bytes(abi_type, value, field)
    if abi_type == "bool":
        if not isinstance(value, bool):
            raise InvalidCall(field, f"give True or False, not {quote_value(value)}")
        return value
    return _string(value, field) if abi_type == "string" else _integer(abi_type, value, field)


def _string(value: object, field: str) -> str:
    if not isinstance(value, str):
        raise InvalidCall(field, f"give a str, not {quote_value(value)}")
    try:
        return value.encode().decode()  # This also turns a subclass, such as an enum, into a str.
    except UnicodeEncodeError:
        raise InvalidCall(field, "the text is not valid Unicode") from None


def _integer(abi_type: str, value: object, field: str) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise InvalidCall(field, f"give an int for {abi_type}, not {quote_value(value)}")
    size = 2 ** int(abi_type.partition("int")[2])
    lowest = 0 if abi_type.startswith("u") else -size // 2
    if not lowest <= value < lowest + size:
        raise InvalidCall(field, f"{quote_value(value)} is out of range for {abi_type}")
    return int(value)


def _scalar_from_json(abi_type: str, value: object, field: str) -> object:
    if abi_type == "address":
        return _address(value, field)
    if abi_type.startswith("bytes"):
        return _bytes(abi_type, value, field)
    if abi_type in ("bool", "string"):
        if type(value) is not (bool if abi_type == "bool" else str):
            wanted = "true or false" if abi_type == "bool" else "a string"
            raise InvalidCall(field, f"give {wanted}, not {quote_value(value)}")
        return value
    if type(value) is int or (isinstance(value, str) and _INTEGER.fullmatch(value)):
        return int(value)
    raise InvalidCall(
        field,
        f"give a whole number for {abi_type}, in digits and in the contract's own units, "
        f"not {quote_value(value)}",
    )


def _address(value: object, field: str) -> str:
    # Unlike a payee, an argument may be the zero address: it often means "none".
    with as_invalid_call():
        return ZERO_ADDRESS if value == ZERO_ADDRESS else parse_address(value, field)


def _bytes(abi_type: str, value: object, field: str) -> bytes:
    if isinstance(value, str) and _HEX.fullmatch(value):
        value = bytes.fromhex(value[2:])
    if not isinstance(value, bytes | bytearray):
        raise InvalidCall(
            field,
            f"give bytes, or 0x and an even number of hexadecimal digits, not {quote_value(value)}",
        )
    size = abi_type.removeprefix("bytes")
    if size and len(value) != int(size):
        raise InvalidCall(field, f"{abi_type} takes {counted(int(size), 'byte')}, not {len(value)}")
    return bytes(value)


def load_eth_abi() -> Any:
    """Return the ``eth_abi`` package, or raise ``ConfigurationError`` saying what to install."""
    try:
        import eth_abi.exceptions
        import eth_abi.grammar
    except ImportError as error:
        raise ConfigurationError(
            'Contract calls and reads need the extra "contracts": '
            'pip install "keeperhub-sdk[contracts]"'
        ) from error
    return eth_abi


def keccak(text: str) -> bytes:
    from Crypto.Hash import keccak

    return keccak.new(digest_bits=256, data=text.encode()).digest()
