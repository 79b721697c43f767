"""The two libraries behind ABI encoding. Both are slow to import, so they load on first use."""

from typing import Any

from .._values.errors import ConfigurationError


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
