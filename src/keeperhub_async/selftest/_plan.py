"""Decides what the self-test will send, and refuses any chain that is not surely a testnet."""

import re
import secrets
from collections.abc import Callable
from decimal import Decimal
from urllib.parse import urlencode

import attrs

from keeperhub_core import Chain, ConfigurationError
from keeperhub_core._shared import NATIVE, USDC, find_chain, format_amount

from ._connection import Connection, Exchange, objects_in

AMOUNTS = ("dry run", "first", "conflicting", "simultaneous", "cut")
"""Each of these transfers has an amount of its own, which identifies it on the chain."""
PAID_AMOUNTS = ("first", "simultaneous", "cut")

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_UNITS = re.compile(r"[0-9]{1,78}")
_LEAST_DECIMALS = 6
_USDC_UNITS_NEEDED = sum(range(1, len(AMOUNTS) + 1))
_BALANCES = "/api/user/wallet/balances"


@attrs.frozen(kw_only=True)
class Plan:
    """What a self-test sends. ``str()`` gives it in words. Addresses are in lower case."""

    chain_id: int
    chain_name: str
    has_coin: bool
    payer: str | None
    """The wallet, or the Safe that pays on this chain. If it is None, nothing is sent."""
    recipient: str | None
    token: str | None
    """The address of the token that is sent, or None for the native coin."""
    symbol: str
    decimals: int
    least_units: int
    """The smallest of the amounts, in base units."""
    contract: str | None
    """The token whose ``balanceOf`` is read and called."""
    run_id: str
    """Makes this run's task ids differ from those of every other run."""
    has_node: bool
    problem: str | None = None
    """Why nothing can be sent."""

    def units(self, transfer: str) -> int:
        """Return the amount of one of the self-test's transfers, in base units."""
        return self.least_units + AMOUNTS.index(transfer)

    def as_text(self, units: int) -> str:
        """Return an amount of base units in whole units."""
        return format_amount(Decimal(f"{units}E-{self.decimals}"))

    @property
    def total(self) -> str:
        """What the transfers move in all, in whole units."""
        return self.as_text(sum(map(self.units, PAID_AMOUNTS)))

    def __str__(self) -> str:
        if self.problem:
            return f"Nothing can be sent. {self.problem}"
        to = "back to itself" if self.recipient == self.payer else f"to {self.recipient}"
        call = " and one contract call that changes nothing" if self.contract else ""
        return (
            f"The self-test makes three transfers{call} on {self.chain_name}. The transfers move "
            f"{self.total} {self.symbol} in all, from {self.payer} {to}. Each of these costs gas "
            "and counts as an execution in your KeeperHub plan. A server that fails a check may "
            "make a few more of the same size."
        )


def make_plan(
    connection: Connection,
    chain: Chain,
    *,
    to: str | None,
    token: str | None,
    may_send_usdc: bool,
    has_node: bool,
) -> Plan:
    def get(path: str) -> Exchange:
        return connection.exchange(Exchange(path=path, check="plan"))[0]

    known = find_chain(str(chain.id))
    if any(each and each.name.endswith("-mainnet") for each in (known, chain)):
        raise ConfigurationError(
            f"{(known or chain).name} is a mainnet. The self-test runs only on a testnet, such as "
            "base-sepolia."
        )
    _require_testnet(chain, get("/api/chains"))

    listed = {
        address: row
        for row in get("/api/supported-tokens").rows("tokens")
        if row.get("chainId") == chain.id and (address := _address(row.get("tokenAddress")))
    }
    payer, balances_path, problem = _find_payer(chain, get)
    # KeeperHub shows the details of a token's run, so any journal can tell it from its own tasks.
    if token is None:
        token = USDC if may_send_usdc and _has_usdc(chain, get(balances_path)) else NATIVE
    address, symbol, decimals = _choose_asset(chain, token, listed)
    # Ten random hex digits of wei, about 0.0000001 coin, will not turn up by chance in other
    # transactions. A token transfer is recognised by its whole calldata, so it can be smaller.
    least_units = 1 if address else 2**36 + secrets.randbelow(2**36)
    return Plan(
        chain_id=chain.id,
        chain_name=chain.name,
        has_coin=chain.coin is not None,
        payer=payer,
        recipient=to or payer,
        token=address,
        symbol=symbol,
        decimals=decimals,
        least_units=least_units,
        contract=address or chain.usdc or next(iter(listed), None),
        run_id=secrets.token_hex(8),
        has_node=has_node,
        problem=problem,
    )


def _require_testnet(chain: Chain, chains: Exchange) -> None:
    rows = [row for row in chains.rows() if row.get("chainId") == chain.id]
    if chains.status != 200:
        why = f"the list of chains gave {chains}"
    elif not rows or any(row.get("isEnabled") is False for row in rows):
        why = "KeeperHub does not serve it"
    elif any(row.get("isTestnet") is not True for row in rows):
        why = "KeeperHub does not mark it as one"
    else:
        return
    raise ConfigurationError(
        f"The self-test cannot tell that {chain.name} is a testnet: {why}. Nothing was sent."
    )


def _choose_asset(
    chain: Chain, token: str, listed: dict[str, dict[str, object]]
) -> tuple[str | None, str, int]:
    """Return the address, the symbol and the decimals of what the transfers move."""
    if token == NATIVE and chain.coin:
        return None, chain.coin, 18
    if token == USDC and chain.usdc:
        return chain.usdc, USDC, chain.usdc_decimals
    decimals = listed.get(token, {}).get("decimals")
    # One base unit of a token with few decimals may be more than dust.
    if type(decimals) is int and _LEAST_DECIMALS <= decimals <= 36:
        return token, f"of token {token}", decimals
    raise ConfigurationError(
        f"token: the self-test cannot send {token} on {chain.name}. Give the address of a token "
        f"with at least {_LEAST_DECIMALS} decimals that KeeperHub lists there."
    )


def _has_usdc(chain: Chain, balances: Exchange) -> bool:
    """Return whether the balances show enough USDC for every one of the transfers."""
    rows = (row for row in balances.rows("balances") if row.get("chainId") == chain.id)
    for token in (each for row in rows for each in objects_in(row.get("supportedTokens"))):
        if chain.usdc and _address(token.get("tokenAddress")) == chain.usdc:
            units = str(token.get("balanceRaw"))
            return bool(_UNITS.fullmatch(units)) and int(units) >= _USDC_UNITS_NEEDED
    return False


def _find_payer(chain: Chain, get: Callable[[str], Exchange]) -> tuple[str | None, str, str | None]:
    """Return the account that pays on the chain, the path of its balances, and any problem."""
    user = get("/api/user")
    if user.status == 400:  # An old API key has no user, but the balances name its wallet.
        user = get(_BALANCES)
    wallet = _address(user.field("walletAddress"))
    if wallet is None:
        return None, _BALANCES, f"KeeperHub named no wallet for this API key: it gave {user}."
    safes = get("/api/user/safe")
    if safes.status not in (200, 404):  # An older server has no such route, and no Safes.
        return None, _BALANCES, f"KeeperHub did not say whether a Safe pays: it gave {safes}."
    for safe in safes.rows("safes"):
        pays = safe.get("status") == "deployed" and safe.get("isSigningActive")
        if pays and safe.get("chainId") == chain.id:
            path = f"{_BALANCES}?{urlencode({'safeId': safe.get('id')})}"
            return _address(safe.get("safeAddress")) or wallet, path, None
    return wallet, _BALANCES, None


def _address(value: object) -> str | None:
    return value.lower() if isinstance(value, str) and _ADDRESS.fullmatch(value) else None
