"""A ledger that is a real EVM: an anvil node, which signs for its own accounts."""

import time
from contextlib import suppress
from typing import Any

from keeperhub_core.testing import (
    NATIVE,
    NETWORKS,
    Asset,
    Failure,
    LedgerDown,
    Mined,
    Order,
    Payment,
    Trial,
)

from ._rpc import Refused, Rpc, calldata, topic, word

_TRANSFER = topic("Transfer(address,address,uint256)")
_INNER_FAILURE = topic("ExecutionFailure(bytes32,uint256)")
_DELEGATE_TO = "0xef0100"  # EIP-7702
_SPEND_SOME_GAS = "0x600050"  # PUSH1 0, POP
_ENOUGH_GAS = 500_000
_MINING_WAIT = 5


class NodeLedger:
    """Serves the node's one chain; every other chain is down."""

    def __init__(self, url: str, *, relay: str | None, safe: str | None) -> None:
        if relay and safe:
            raise ValueError("give relay or safe, not both")
        self._rpc = Rpc(url)
        self._relay, self._safe = relay and relay.lower(), safe and safe.lower()
        self._sent: dict[str, Order] = {}
        try:
            self._rpc("anvil_getAutomine")
            self._chain_id = int(self._rpc("eth_chainId"), 16)
            accounts: list[str] = self._rpc("eth_accounts")
        except LedgerDown as error:
            raise ConnectionError("no anvil node answers at node_url") from error
        if self._chain_id not in NETWORKS:
            raise ValueError(f"KeeperHub has no chain {self._chain_id}; try anvil --chain-id 84532")
        self.signer, self._relayer = accounts[:2]

    @property
    def payments(self) -> list[Payment]:
        # Read afresh each time, because a reorganisation can take a payment back.
        arrivals = [(tx, self._arrived(tx, order)) for tx, order in self._sent.items()]
        return [order.payment(tx) for tx, order in arrivals if order]

    def _arrived(self, tx_hash: str, order: Order) -> Order | None:
        receipt = self._rpc("eth_getTransactionReceipt", tx_hash)
        if not receipt or receipt["status"] != "0x1":
            return None
        logs, order = receipt["logs"], order._replace(wallet=self._safe or order.wallet)
        if order.asset.address == NATIVE:
            return None if any(log["topics"][:1] == [_INNER_FAILURE] for log in logs) else order
        topics = [_TRANSFER, "0x" + word(order.wallet), "0x" + word(order.recipient)]
        amounts = [
            int(log["data"], 16)
            for log in logs
            if log["address"] == order.asset.address and log["topics"] == topics
        ]
        return order._replace(units=sum(amounts)) if amounts else None

    def token(self, chain_id: int, address: str) -> Asset | None:
        self._serve(chain_id)
        with suppress(Refused, ValueError):
            decimals = int(self._read(address, "decimals()"), 16)
            text = bytes.fromhex(self._read(address, "symbol()")[2:])
            symbol = text[64 : 64 + int.from_bytes(text[32:64])].decode()
            return Asset(address, symbol, decimals)
        return None

    def balance(self, chain_id: int, asset: Asset, holder: str) -> int:
        self._serve(chain_id)
        if asset.address == NATIVE:
            return int(self._rpc("eth_getBalance", holder, "latest"), 16)
        return int(self._read(asset.address, "balanceOf(address)", holder), 16)

    def set_balance(self, chain_id: int, asset: Asset, holder: str, units: int) -> None:
        self._serve(chain_id)
        if asset.address == NATIVE:
            self._rpc("anvil_setBalance", holder, hex(units))
        else:
            self._rpc("anvil_dealERC20", holder, asset.address, hex(units))

    def try_out(self, order: Order) -> Trial:
        # Like the live service, this tries the wallet even where a Safe will pay.
        self._serve(order.chain_id)
        to, value, data = _inner_call(order)
        call = {"from": order.wallet, "to": to, "value": hex(value), "data": data}
        try:
            returned = self._rpc("eth_call", call, "latest")
            gas = int(self._rpc("eth_estimateGas", call, "latest"), 16)
        except Refused as refusal:
            return Trial(revert=str(refusal))
        if order.asset.address == NATIVE:
            return Trial(gas, None if returned == "0x" else returned)
        return Trial(gas, None if returned == "0x" else int(returned, 16) != 0)

    def broadcast(self, order: Order, *, failure: Failure | None, delay: float) -> str:
        """The node decides when to mine, so ``delay`` means only that the service looks late."""
        sender, (to, value, data) = order.wallet, _inner_call(order)
        if self._safe:
            if failure == "safe_inner_failure":
                value, failure = 2**255, None
            data = calldata("execute(address,uint256,bytes)", to, value, tail=data)
            sender, to, value = self.signer, self._safe, 0
        elif self._relay:
            self._rpc("anvil_setCode", order.wallet, _DELEGATE_TO + self._relay[2:])
            data = calldata("relay(address,address,uint256,bytes)", sender, to, value, tail=data)
            sender, to, value = self._relayer, self._relay, 0
        elif sender != self.signer:
            self._rpc("anvil_impersonateAccount", sender)

        # A failure is a real one: the transaction gets only the gas that it costs to include.
        gas = _least_gas(data) if failure else _ENOUGH_GAS
        if failure and self._rpc("eth_getCode", to, "latest") == "0x":
            self._rpc("anvil_setCode", to, _SPEND_SOME_GAS)
        call = {"from": sender, "to": to, "value": hex(value), "data": data, "gas": hex(gas)}
        tx_hash: str = self._rpc("eth_sendTransaction", call)
        self._sent[tx_hash] = order
        self._await_automine(tx_hash)
        return tx_hash

    def _await_automine(self, tx_hash: str) -> None:
        # anvil may answer a moment before it mines.
        give_up = time.monotonic() + _MINING_WAIT
        with suppress(LedgerDown):
            while (
                self.receipt(tx_hash) is None
                and self._rpc("anvil_getAutomine")
                and time.monotonic() < give_up
            ):
                time.sleep(0.002)

    def receipt(self, tx_hash: str) -> Mined | None:
        with suppress(LedgerDown):
            if found := self._rpc("eth_getTransactionReceipt", tx_hash):
                block, gas = int(found["blockNumber"], 16), int(found["gasUsed"], 16)
                return Mined(found["status"] == "0x1", block, gas)
        return None

    def _serve(self, chain_id: int) -> None:
        if chain_id != self._chain_id:
            raise LedgerDown(f"No RPC endpoint for chain {chain_id}")

    def _read(self, contract: str, signature: str, *args: str) -> Any:
        return self._rpc("eth_call", {"to": contract, "data": calldata(signature, *args)}, "latest")


def _inner_call(order: Order) -> tuple[str, int, str]:
    if order.asset.address == NATIVE:
        return order.recipient, order.units, "0x"
    data = calldata("transfer(address,uint256)", order.recipient, order.units)
    return order.asset.address, 0, data


def _least_gas(data: str) -> int:
    """EIP-7623's floor."""
    return 21_000 + sum(40 if byte else 10 for byte in bytes.fromhex(data[2:]))
