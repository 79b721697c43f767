"""Fuzzes the input to ``Transfer``: five lines, for task id, chain, recipient, amount and token.

A line that starts with ``int:``, ``float:``, ``decimal:`` or ``json:`` is a value of that kind.

Only ``InvalidTransfer`` is raised, and it names a field that the rules below also refuse. What is
accepted breaks none of them, has the key and the body that KeeperHub's recipe gives for the *raw*
input, and comes back unchanged from the journal.
"""

import hashlib
import json
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

from Crypto.Hash import keccak

from keeperhub_core import InvalidTransfer, Transfer
from keeperhub_core.machine import Reply, read_task
from keeperhub_core.testing._chains import NETWORKS, SOLANA, WITHOUT_COIN
from tests.harness.driver import Driver

_FIELDS = ("task_id", "chain", "recipient", "amount", "token")
DEEP = {"coin", "USDC", "token", "escaped task id", *(f"refused: {name}" for name in _FIELDS)}

_PASSED = {"success": True, "status": "simulated", "wouldRevert": False, "from": "0x" + "5a" * 20}
_KINDS = {"int": int, "float": float, "decimal": Decimal, "json": json.loads}
# The model of the service keeps a table of its own, which shares nothing with the client's.
_CHAINS = {
    name: network
    for network in NETWORKS.values()
    for name in (network.id, str(network.id), network.slug)
    if network.id not in SOLANA
}
_CHAINS |= {
    network.slug.removesuffix("-mainnet"): network
    for network in _CHAINS.values()
    if network.id not in (56, 16661)  # Their short names are also their coins' symbols.
}
_CHAINS |= {
    name: NETWORKS[chain_id]
    for chain_id, names in {
        56: "bsc bnb-chain bnb-smart-chain binance-smart-chain",
        97: "bsc-testnet bnb-smart-chain-testnet",
        10: "op-mainnet",
        137: "polygon-pos",
        42161: "arbitrum-one",
        43113: "fuji",
        43114: "avalanche-c-chain",
        80002: "amoy",
        560048: "hoodi",
        11155111: "sepolia",
        11155420: "op-sepolia",
    }.items()
    for name in names.split()
}
_UNSPENDABLE = {network.usdc for network in NETWORKS.values()} | {
    f"0x{digits}"
    for digits in (
        *(f"{number:040x}" for number in range(0x10000)),
        *("dead".ljust(40, "0"), "dead" * 10, "e" * 40, "f" * 40),
        "dead000000000000000042069420694206942069",
    )
}


def check(data):
    lines = data.decode(errors="surrogateescape").split("\n")
    raw = dict(zip(_FIELDS, map(_value, [*lines, *[""] * len(_FIELDS)]), strict=False))
    meant = _meaning(**raw)
    wrong = [name for name in _FIELDS if meant[name] is None]
    try:
        transfer = Transfer(**raw)
    except InvalidTransfer as error:
        refusal = error
    else:
        assert not wrong, f"accepted a bad {wrong[0]}: {raw}"
        return _check_accepted(transfer, **meant)
    assert refusal.field in wrong, f"refused good input: {refusal}"
    assert str(refusal).isprintable()
    assert len(str(refusal)) < 1000
    return {f"refused: {refusal.field}"}


def _value(line):
    kind, _, text = line.partition(":")
    with suppress(KeyError, ValueError, ArithmeticError, RecursionError):
        return _KINDS[kind](text)
    return line


def _first_send(transfer):
    """Returns the request that pays the transfer, and the journal's row at that moment."""
    driver, passed = Driver(), Reply(status=200, body=json.dumps(_PASSED).encode())
    driver.intercept = lambda command: passed if getattr(command, "body", None) else None
    process = driver.process()
    call = driver.start(process, process.core.transfer(transfer))
    driver.run_to(call, "send")
    driver.cancel(call)
    return call.command, *driver.store


def _check_accepted(transfer, task_id, chain, recipient, amount, token):
    send, row = _first_send(transfer)
    escaped = "".join({"%": "%25", "|": "%7C"}.get(each, each) for each in task_id)
    recipe = "|".join((escaped, str(chain.id), recipient, amount, token))
    assert dict(send.headers)["Idempotency-Key"] == hashlib.sha256(recipe.encode()).hexdigest(), (
        recipe
    )
    body = {"chainId": chain.id, "recipientAddress": recipient, "amount": amount}
    assert json.loads(send.body) == body | ({"tokenAddress": token} if token else {})
    assert read_task(row.document).transfer == transfer, "the journal changed it"
    assert Transfer(**{name: getattr(transfer, name) for name in _FIELDS}) == transfer
    asset = "coin" if not token else "USDC" if token == chain.usdc else "token"
    return {asset} if escaped == task_id else {asset, "escaped task id"}


def _meaning(task_id, chain, recipient, amount, token):
    """Returns each field as KeeperHub's recipe spells it, or None where it must be refused."""
    name = "-".join(re.findall(r"[^\s_]+", chain.lower())) if isinstance(chain, str) else chain
    chain = _CHAINS.get(name) if type(name) in (str, int) else None
    token = _token(token, chain) if chain else None
    recipient = _address(recipient)
    decimals = 18 if token == "" else 6 if token and token == chain.usdc else 36
    return {
        "task_id": _task_id(task_id),
        "chain": chain,
        "recipient": None if recipient in (token, *_UNSPENDABLE) else recipient,
        "amount": _amount(amount, decimals),
        "token": token,
    }


def _task_id(value):
    if not isinstance(value, str):
        return None
    # JavaScript's trim(), from its specification.
    blank = (c for c in value if c in "\t\n\v\f\r\ufeff" or unicodedata.category(c)[0] == "Z")
    text = value.strip("".join(blank))
    clean = all(unicodedata.category(each) not in ("Cc", "Cs") for each in text)
    return text if clean and 1 <= len(text) <= 255 else None


def _address(value):
    text = value.strip() if isinstance(value, str) else ""
    digits = text[2:]
    if text[:2] != "0x" or len(digits) != 40 or digits.strip("0123456789abcdefABCDEF"):
        return None
    if any(map(str.islower, digits)) and any(map(str.isupper, digits)):
        digest = int.from_bytes(keccak.new(digest_bits=256, data=digits.lower().encode()).digest())
        for place, digit in enumerate(digits):
            if digit.isalpha() and digit.isupper() != bool(digest >> (255 - 4 * place) & 1):
                return None
    return text.lower() if int(digits, 16) else None


def _token(value, chain):
    name = value.strip().lower() if isinstance(value, str) else None
    if name == "native":
        return None if chain.id in WITHOUT_COIN else ""
    if name == "usdc":
        return chain.usdc
    elsewhere = {network.usdc for network in NETWORKS.values()} - {chain.usdc}
    address = _address(value)
    return None if address in elsewhere or address == "0x" + "e" * 40 else address


def _amount(value, decimals):
    if isinstance(value, str):
        whole, _, part = value.strip().partition(".")
        if len(value) > 200 or not re.fullmatch("[0-9]+", whole + part):
            return None
        number = Fraction(int(whole + part), 10 ** len(part))
    elif type(value) is int or (
        type(value) is Decimal and value.is_finite() and abs(value.adjusted()) < 1000
    ):
        number = Fraction(value)
    else:
        return None
    units = number * 10**decimals
    if not 0 < number < 10**41 or units.denominator != 1:
        return None
    whole, part = divmod(units.numerator, 10**decimals)
    return f"{whole}.{part:0{decimals}}".rstrip("0") if part else str(whole)
