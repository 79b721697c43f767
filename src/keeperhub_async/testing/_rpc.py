"""Just enough JSON-RPC and ABI to drive a development node on loopback."""

import http.client
import ipaddress
import json
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from Crypto.Hash import keccak

from keeperhub_core.testing import LedgerDown


class Refused(LedgerDown):
    """The node answered with an error, as it does to a call that reverts."""


class Rpc:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._host, self._port, self._path = parts.hostname or "", parts.port, parts.path or "/"
        if parts.scheme != "http" or not _is_loopback(self._host):
            raise ValueError("node_url must be an http:// URL on loopback")

    def __call__(self, method: str, *params: object) -> Any:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        try:
            with closing(http.client.HTTPConnection(self._host, self._port, timeout=10)) as node:
                node.request(
                    "POST", self._path, body.encode(), {"content-type": "application/json"}
                )
                reply = json.load(node.getresponse())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise LedgerDown(f"The node did not answer {method}") from error
        if "result" not in reply:
            raise Refused(str(reply.get("error")))
        return reply["result"]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def topic(signature: str) -> str:
    return "0x" + keccak.new(data=signature.encode(), digest_bits=256).hexdigest()


def word(value: int | str) -> str:
    """A number or an address, as 64 hex digits."""
    return f"{value if isinstance(value, int) else int(value, 16):064x}"


def calldata(signature: str, *args: int | str, tail: str | None = None) -> str:
    """``tail``, in hex, is a last argument of type ``bytes``."""
    words = [word(arg) for arg in args]
    if tail is not None:
        digits = tail.removeprefix("0x")
        words += [word(32 * (len(args) + 1)), word(len(digits) // 2), digits]
        words.append("0" * (-len(digits) % 64))
    return topic(signature)[:10] + "".join(words)
