"""Transfers, keys and outcomes."""

import hashlib
import json
import pickle
import re
from decimal import Decimal
from fractions import Fraction

import attrs
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from keeperhub_core import (
    Chain,
    Failed,
    InvalidTransfer,
    KeeperHubError,
    Simulation,
    Succeeded,
    TaskConflict,
    Transfer,
    TransferFailed,
    TransferUnknown,
    Unknown,
)
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._shared import load_json
from tests.paths import ROOT
from tests.support import OTHER, PAYEE, invoice

USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"
CHECKSUMMED = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"  # From EIP-55.
VECTORS = json.loads((ROOT / "docs/reference/key-vectors.json").read_text())["vectors"]


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["about"])
def test_key_vectors(vector):
    transfer = Transfer(
        task_id=vector["task_id"],
        chain=vector["chain_id"],
        recipient=vector["recipient"],
        amount=vector["amount"],
        token=vector["token"] or "native",
    )
    assert transfer.idempotency_key == vector["key"]
    assert hashlib.sha256(vector["text"].encode()).hexdigest() == vector["key"]


@pytest.mark.parametrize(
    ("change", "field", "cure"),
    [
        ({"amount": 1.5}, "amount", "string"),
        ({"amount": True}, "amount", "a str, an int or a Decimal"),
        ({"amount": "0.000"}, "amount", "positive"),
        ({"amount": "-1"}, "amount", "positive"),
        ({"amount": Decimal("NaN")}, "amount", "positive"),
        ({"amount": "1,000"}, "amount", "no commas"),
        ({"amount": "1e3"}, "amount", "exponent"),
        ({"amount": "\u0661"}, "amount", "plain number"),
        ({"amount": "1" * 10**6}, "amount", "plain number"),
        ({"amount": 10**5000}, "amount", "whole units"),
        ({"amount": Decimal("1E+999999999")}, "amount", "whole units"),
        ({"amount": Decimal("1E-999999999"), "token": OTHER}, "amount", "round"),
        ({"amount": "0.0000001"}, "amount", "USDC has 6"),
        ({"amount": "0." + "0" * 18 + "1", "token": "native"}, "amount", "ETH has 18"),
        ({"recipient": CHECKSUMMED.replace("aA", "aa")}, "recipient", "checksum"),
        ({"recipient": "0x" + "0" * 40}, "recipient", "zero address"),
        ({"recipient": "vitalik.eth"}, "recipient", "ENS"),
        ({"recipient": PAYEE + "0"}, "recipient", "40 hexadecimal"),
        ({"recipient": USDC}, "recipient", "token's own contract"),
        ({"task_id": " "}, "task_id", "names this work"),
        ({"task_id": 42}, "task_id", "names this work"),
        ({"task_id": "x" * 256}, "task_id", "shorten"),
        ({"task_id": "a\nb"}, "task_id", "control character"),
        ({"task_id": "a\ud800"}, "task_id", "control character"),
        ({"chain": 100}, "chain", "base-mainnet"),
        ({"chain": True}, "chain", "not a supported chain"),
        ({"chain": "bnb"}, "chain", "one of bnb-mainnet, bnb-testnet$"),
        ({"chain": "mainnet"}, "chain", "one of ethereum-mainnet, base-mainnet"),
        ({"chain": "ETH"}, "chain", "not a supported chain"),
        ({"chain": "Polygon zkEVM"}, "chain", "not a supported chain"),
        ({"chain": "solana-devnet"}, "chain", "cannot simulate Solana"),
        ({"chain": 101}, "chain", "cannot simulate Solana"),
        ({"token": None}, "token", "'native'"),
        ({"token": "ETH"}, "token", "'native'"),
        ({"token": "0x" + "e" * 40}, "token", "'native'"),
        ({"token": USDC, "chain": "base-mainnet"}, "token", "USDC on base-sepolia"),
        ({"chain": "optimism-mainnet"}, "token", "no USDC"),
        ({"chain": "tempo-mainnet", "token": "native"}, "token", "no native coin"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_field_and_the_cure(change, field, cure):
    with pytest.raises(InvalidTransfer, match=cure) as raised:
        invoice(**change)
    assert raised.value.field == field
    assert len(str(raised.value)) < 800


def body_of(transfer):
    return TransferOperation(transfer).request_body(simulate=False)


def test_a_chain_of_the_callers_own():
    chain = Chain(id=31337, name="local", usdc=OTHER, usdc_decimals=18)
    assert invoice(chain=chain, amount="0.0000001").token == OTHER
    with pytest.raises(InvalidTransfer, match="Solana"):
        Chain(id=103, name="disguised")


def test_values_are_frozen_keyword_only_and_can_be_copied():
    transfer = invoice("x" * 255, recipient=CHECKSUMMED)
    assert transfer.recipient == CHECKSUMMED.lower()
    assert pickle.loads(pickle.dumps(transfer)) == attrs.evolve(transfer) == transfer
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        transfer.amount = 2
    with pytest.raises(TypeError):
        Transfer("a", 1, PAYEE, 1, "native")
    with pytest.raises(TypeError, match="token"):
        Transfer(task_id="a", chain=1, recipient=PAYEE, amount=1)
    conflict = pickle.loads(pickle.dumps(TaskConflict("no", earlier=transfer, state="paid")))
    assert (str(conflict), conflict.earlier) == ("no", transfer)


def test_an_outcome_is_neither_true_nor_false():
    paid = Succeeded(message="", vouched_by="keeperhub", paid_earlier=False)
    failed = Failed(message="", reason="a reason from a later release")
    unknown = Unknown(message="", reason="pending", next_step="wait")
    for value in (paid, failed, unknown, Simulation(operation=invoice(), passed=False, message="")):
        with pytest.raises(TypeError, match="not true or false"):
            bool(value)
        assert json.loads(json.dumps(value.to_dict())) == value.to_dict()
    assert paid.raise_for_outcome() is paid
    for outcome, error in [(failed, TransferFailed), (unknown, TransferUnknown)]:
        with pytest.raises(error) as raised:
            outcome.raise_for_outcome()
        assert raised.value.outcome is outcome
        assert isinstance(raised.value, KeeperHubError)


units = st.integers(1, 10**45)
addresses = st.integers(2**16, 2**159).map(lambda number: f"0x{number:040x}")
task_ids = st.text("a|%7C25 é", min_size=1, max_size=6).filter(lambda text: text == text.strip())
works = st.tuples(task_ids, st.sampled_from([1, 10, 8453]), addresses, units, st.none() | addresses)


def transfer_of(work, spell=lambda text: text):
    task_id, chain, recipient, wei, token = work
    assume(recipient != token)
    amount = f"{wei // 10**18}.{wei % 10**18:018}"
    return Transfer(
        task_id=task_id,
        chain=chain,
        recipient=recipient,
        amount=spell(amount),
        token=token or "native",
    )


@given(works, st.sampled_from([Decimal, "00{}00".format, " {} ".format, lambda a: a.lstrip("0")]))
def test_equal_work_gives_an_equal_key_and_body(work, spell):
    task_id, chain, recipient, wei, token = work
    respelled = (f" {task_id}\n", str(chain), "0x" + recipient[2:].upper(), wei, token)
    one, other = transfer_of(work), transfer_of(respelled, spell)
    assert (one, one.idempotency_key, body_of(one)) == (
        other,
        other.idempotency_key,
        body_of(other),
    )
    assert Fraction(json.loads(body_of(one))["amount"]) == Fraction(wei, 10**18)


@given(works, works, st.integers(0, 4))
def test_different_work_gives_a_different_key(work, other, place):
    assume(work[place] != other[place])
    changed = (*work[:place], other[place], *work[place + 1 :])
    assert transfer_of(work).idempotency_key != transfer_of(changed).idempotency_key


@given(st.sampled_from([n for n, digit in enumerate(CHECKSUMMED) if n > 1 and digit.isalpha()]))
def test_one_letter_in_the_wrong_case_breaks_a_checksum(place):
    typo = CHECKSUMMED[:place] + CHECKSUMMED[place].swapcase() + CHECKSUMMED[place + 1 :]
    with pytest.raises(InvalidTransfer, match="checksum"):
        invoice(recipient=typo)


@pytest.mark.parametrize(
    ("field", "value"), [("task_id", 7), ("task_id", "a\tb"), ("token", "dollars"), ("token", 7)]
)
def test_a_refusal_quotes_what_was_given(field, value):
    with pytest.raises(InvalidTransfer, match=re.escape(repr(value))):
        invoice(**{field: value})


def test_a_tokens_checksum_is_checked_and_its_address_names_it():
    with pytest.raises(InvalidTransfer) as raised:
        invoice(token="0x" + "aB" * 20)
    assert raised.value.field == "token"
    assert invoice(token="0x" + "ab" * 20).asset == "0x" + "ab" * 20


@pytest.mark.parametrize("name", ["base", "Ethereum", " polygon "])
def test_a_familys_name_never_chooses_its_mainnet(name):
    with pytest.raises(InvalidTransfer, match=f"one of {name.strip().lower()}-mainnet, "):
        invoice(chain=name)


@pytest.mark.parametrize(
    ("name", "chain_id"),
    [
        (" Base  Sepolia", 84532),
        ("BASE_MAINNET", 8453),
        ("sepolia", 11155111),
        ("Arbitrum One", 42161),
        ("OP Mainnet", 10),
        ("Avalanche C-Chain", 43114),
        ("BNB Smart Chain", 56),
    ],
)
def test_a_chains_everyday_name_is_the_same_transfer_as_its_id(name, chain_id):
    fields = {"task_id": "t", "recipient": "0x" + "c4" * 20, "amount": 1, "token": "native"}
    assert Transfer(chain=name, **fields) == Transfer(chain=chain_id, **fields)


@pytest.mark.parametrize("opening", ["[", '{"a":', '["\\"]",'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_deep_json_is_refused_whatever_pythons_recursion_limit(opening, encoding):
    with pytest.raises(RecursionError, match="more than 100 deep"):
        load_json((opening * 101).encode(encoding))


def test_brackets_in_text_and_long_lists_are_not_nesting():
    value = ["[{" * 200, *([[]] * 200)]
    assert load_json(json.dumps(value)) == value
