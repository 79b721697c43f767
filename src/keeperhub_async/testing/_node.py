"""A ledger on a real EVM. It uses an anvil node, which signs for its own accounts."""

import http.client
import ipaddress
import json
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit

from Crypto.Hash import keccak

from keeperhub_core.testing import (
    GAS_STATION,
    NATIVE,
    NETWORKS,
    Asset,
    ChainReceipt,
    ExecutedCall,
    Failure,
    LedgerUnavailable,
    Payment,
    SimulatedResult,
    Transaction,
    encode_call,
)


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


_TRANSFER = topic("Transfer(address,address,uint256)")
_INNER_FAILURE = topic("ExecutionFailure(bytes32,uint256)")
_DELEGATE_TO = "0xef0100"  # EIP-7702
_SPEND_SOME_GAS = "0x600050"  # PUSH1 0, POP
_ENOUGH_GAS = 2_000_000
_MINING_WAIT = 5
_SIGNATURE_LIFETIME = 3600


class NodeLedger:
    """A ``Ledger`` for the node's chain. Every other chain is unavailable."""

    def __init__(self, url: str, *, relay: str | None, safe: str | None) -> None:
        if relay and safe:
            raise ValueError("give relay or safe, not both")
        self._rpc = Rpc(url)
        self._relay, self._safe = relay and relay.lower(), safe and safe.lower()
        self._sent: dict[str, Transaction] = {}
        try:
            self._rpc("anvil_getAutomine")
            self.chain_id = int(self._rpc("eth_chainId"), 16)
            accounts: list[str] = self._rpc("eth_accounts")
        except LedgerUnavailable as error:
            raise ConnectionError("no anvil node answers at node_url") from error
        if self.chain_id not in NETWORKS:
            raise ValueError(f"KeeperHub has no chain {self.chain_id}; try anvil --chain-id 84532")
        self.signer, self._relayer = accounts[:2]
        # Going back to a snapshot sets anvil's clock back, and clients compare it with ours.
        if self._latest_block_time() < time.time():
            self._rpc("evm_setTime", math.ceil(time.time()))

    def _latest_block_time(self) -> int:
        return int(self._rpc("eth_getBlockByNumber", "latest", False)["timestamp"], 16)

    @property
    def payments(self) -> list[Payment]:
        return [
            transfer.as_payment(tx_hash)
            for tx_hash, transaction, logs in self._successes()
            for transfer in self._transfers_made(transaction, logs)
        ]

    @property
    def calls(self) -> list[ExecutedCall]:
        return [sent.as_call(tx_hash) for tx_hash, sent, _ in self._successes() if sent.function]

    def _successes(self) -> Iterator[tuple[str, Transaction, list[Any]]]:
        """Yield the hash, transaction and logs of each send that took effect."""
        # The receipts are read again each time, because a reorganisation can undo a transaction.
        for tx_hash, transaction in self._sent.items():
            receipt = self._rpc("eth_getTransactionReceipt", tx_hash)
            if not receipt or receipt["status"] != "0x1":
                continue
            logs = receipt["logs"]
            safe_events = [log["topics"][:1] for log in logs if log["address"] == self._safe]
            if [_INNER_FAILURE] not in safe_events:
                yield tx_hash, transaction._replace(sender=self._safe or transaction.sender), logs

    def _transfers_made(self, sent: Transaction, logs: list[Any]) -> list[Transaction]:
        """Return the transfers out of the paying account, with the amounts that really moved."""
        moved: Counter[tuple[str, str]] = Counter()
        for log in logs:
            topics = log["topics"]
            if len(topics) == 3 and topics[0] == _TRANSFER and topics[1].endswith(sent.sender[2:]):
                moved[log["address"], "0x" + topics[2][-40:]] += int(log["data"], 16)
        if sent.function:
            tokens = [
                sent._replace(asset=asset, recipient=recipient, units=units)
                for (address, recipient), units in moved.items()
                if (asset := self.token(sent.chain_id, address))
            ]
            return [transfer for transfer in (sent, *tokens) if transfer.units]
        if sent.asset.address == NATIVE:
            return [sent]
        units = moved.get((sent.asset.address, sent.recipient))
        return [] if units is None else [sent._replace(units=units)]

    def token(self, chain_id: int, address: str) -> Asset | None:
        self._check_chain(chain_id)
        with suppress(RpcError, ValueError):
            decimals = int(self._read(address, "decimals()"), 16)
            text = bytes.fromhex(self._read(address, "symbol()")[2:])
            symbol = text[64 : 64 + int.from_bytes(text[32:64])].decode()
            return Asset(address, symbol, decimals)
        return None

    def balance(self, chain_id: int, asset: Asset, holder: str) -> int:
        self._check_chain(chain_id)
        if asset.address == NATIVE:
            return int(self._rpc("eth_getBalance", holder, "latest"), 16)
        return int(self._read(asset.address, "balanceOf(address)", holder), 16)

    def set_balance(self, chain_id: int, asset: Asset, holder: str, units: int) -> None:
        self._check_chain(chain_id)
        if asset.address == NATIVE:
            self._rpc("anvil_setBalance", holder, hex(units))
        else:
            self._rpc("anvil_dealERC20", holder, asset.address, hex(units))

    def simulate(self, transaction: Transaction) -> SimulatedResult:
        self._check_chain(transaction.chain_id)
        call = _as_json(transaction.sender, *transaction.as_message())
        try:
            output = self._rpc("eth_call", call, "latest")
            gas = int(self._rpc("eth_estimateGas", call, "latest"), 16)
        except RpcError as error:
            return SimulatedResult(output=error.revert_data, error=str(error))
        return SimulatedResult(gas, bytes.fromhex(output[2:]))

    def broadcast(self, transaction: Transaction, *, failure: Failure | None, delay: float) -> str:
        """Send a transaction. ``delay`` is ignored, because the node decides when to mine."""
        sender, (to, value, data) = transaction.sender, transaction.as_message()
        if self._safe:
            if failure == "safe_inner_failure":
                value, failure = 2**255, None  # The Safe cannot afford this, so its call fails.
            data = encode_call("execute(address,uint256,bytes)", to, value, data)
            sender, to, value = self.signer, self._safe, 0
        elif self._relay:
            self._rpc("anvil_setCode", sender, _DELEGATE_TO + self._relay[2:])
            if self._relay == GAS_STATION:
                data = transaction.as_sponsored(self._latest_block_time() + _SIGNATURE_LIFETIME)
            else:
                data = encode_call("relay(address,address,uint256,bytes)", sender, to, value, data)
            sender, to, value = self._relayer, self._relay, 0
        elif sender != self.signer:
            self._rpc("anvil_impersonateAccount", sender)

        # To fail for real, a transaction gets only the gas that it costs to include, and its
        # target gets code that needs more.
        gas = _least_gas(data) if failure else _ENOUGH_GAS
        if failure and self._rpc("eth_getCode", to, "latest") == "0x":
            self._rpc("anvil_setCode", to, _SPEND_SOME_GAS)
        call = _as_json(sender, to, value, data) | {"gas": hex(gas)}
        tx_hash: str = self._rpc("eth_sendTransaction", call)
        self._sent[tx_hash] = transaction
        self._await_automine(tx_hash)
        return tx_hash

    def advance(self, seconds: float) -> None:
        """Move the node's clock, and show the new time in a block if the node mines by itself."""
        self._rpc("evm_increaseTime", int(seconds))
        if self._rpc("anvil_getAutomine"):
            self._rpc("evm_mine")

    def _await_automine(self, tx_hash: str) -> None:
        # anvil may answer a moment before it mines.
        give_up = time.monotonic() + _MINING_WAIT
        with suppress(LedgerUnavailable):
            while (
                self.receipt(tx_hash) is None
                and self._rpc("anvil_getAutomine")
                and time.monotonic() < give_up
            ):
                time.sleep(0.002)

    def receipt(self, tx_hash: str) -> ChainReceipt | None:
        with suppress(LedgerUnavailable):
            if found := self._rpc("eth_getTransactionReceipt", tx_hash):
                block, gas = int(found["blockNumber"], 16), int(found["gasUsed"], 16)
                return ChainReceipt(found["status"] == "0x1", block, gas)
        return None

    def _check_chain(self, chain_id: int) -> None:
        if chain_id != self.chain_id:
            raise LedgerUnavailable(f"No RPC endpoint for chain {chain_id}")

    def _read(self, contract: str, signature: str, *args: str) -> Any:
        return self._rpc("eth_call", {"to": contract, "data": calldata(signature, *args)}, "latest")


def _as_json(sender: str, to: str, value: int, data: bytes) -> dict[str, str]:
    return {"from": sender, "to": to, "value": hex(value), "data": "0x" + data.hex()}


def _least_gas(data: bytes) -> int:
    """Return the least gas with which a transaction is included, as EIP-7623 sets it."""
    return 21_000 + sum(40 if byte else 10 for byte in data)
