"""A minimal JSON-RPC client for a development node on loopback."""

import http.client
import ipaddress
import json
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from Crypto.Hash import keccak

from keeperhub_core.testing import LedgerUnavailable, encode_call


class RpcError(LedgerUnavailable):
    """The node answered with an error, as it does to a call that reverts."""

    def __init__(self, error: Any) -> None:
        super().__init__(str(error))
        data = error.get("data") if isinstance(error, dict) else None
        self.revert_data = bytes.fromhex(data[2:]) if isinstance(data, str) else b""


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
            raise LedgerUnavailable(f"The node did not answer {method}") from error
        if "result" not in reply:
            raise RpcError(reply.get("error"))
        return reply["result"]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def topic(signature: str) -> str:
    return "0x" + keccak.new(data=signature.encode(), digest_bits=256).hexdigest()


def calldata(signature: str, *args: object) -> str:
    return "0x" + encode_call(signature, *args).hex()
