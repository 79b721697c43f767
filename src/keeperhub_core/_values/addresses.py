"""EVM addresses. The canonical form is lower case."""

import re

from .errors import InvalidTransfer
from .text import quote_value

ZERO_ADDRESS = "0x" + "0" * 40
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")


def is_address(text: str) -> bool:
    return _ADDRESS.fullmatch(text) is not None


def parse_address(value: object, field: str) -> str:
    """Return the address in lower case, or raise ``InvalidTransfer`` that names ``field``."""
    if not isinstance(value, str) or not is_address(text := value.strip()):
        raise InvalidTransfer(
            field,
            f"{quote_value(value)} is not an address; give 0x and 40 hexadecimal digits "
            "(names such as ENS are not looked up)",
        )
    digits = text[2:]
    # Only mixed case carries an EIP-55 checksum.
    if digits not in (digits.lower(), digits.upper()) and text != checksum_address(text):
        raise InvalidTransfer(
            field, f"{text} has a bad checksum, so it holds a typo; copy it again from its source"
        )
    if text == ZERO_ADDRESS:
        raise InvalidTransfer(field, "the zero address burns what it is sent; give a real address")
    return text.lower()


def checksum_address(address: str) -> str:
    """Return the address in the mixed case of EIP-55, in which a typo can be detected."""
    from Crypto.Hash import keccak  # Slow to import, and most addresses never need it.

    digits = address[2:].lower()
    digest = keccak.new(digest_bits=256, data=digits.encode()).hexdigest()
    return "0x" + "".join(
        d.upper() if h >= "8" else d for d, h in zip(digits, digest, strict=False)
    )
