"""A transfer's limits, its idempotency key, and the forms in which it is written down."""

import hashlib

import pytest

from keeperhub_core import Chain, InvalidTransfer, Transfer
from tests.support import OTHER, PAYEE, invoice

USDC = invoice().token
REQUIRED = {
    "task_id": "invoice-42",
    "chain": "base-sepolia",
    "recipient": PAYEE,
    "amount": "1.5",
    "token": USDC,
}


@pytest.mark.parametrize(
    ("field", "allowed", "refused", "token"),
    [
        ("task_id", "t" * 255, "t" * 256, "USDC"),
        ("amount", "1.000001", "1.0000001", "USDC"),
        ("amount", "0." + "1" * 18, "0." + "1" * 19, "native"),
        ("recipient", OTHER, OTHER[:-1], "USDC"),
    ],
    ids=["task id", "decimals of USDC", "decimals of the coin", "address"],
)
def test_a_field_is_refused_by_name_just_past_its_limit(field, allowed, refused, token):
    assert invoice(token=token, **{field: allowed}).to_dict()[field] == allowed
    with pytest.raises(InvalidTransfer) as caught:
        invoice(token=token, **{field: refused})
    assert caught.value.field == field


@pytest.mark.parametrize(("token", "in_key"), [("USDC", USDC), ("native", "")])
def test_the_key_escapes_the_task_id_and_names_only_a_token(token, in_key):
    text = f"50%25%7Ca|84532|{PAYEE}|1.5|{in_key}"
    key = invoice("50%|a", token=token).idempotency_key
    assert key == hashlib.sha256(text.encode()).hexdigest()


def test_the_dictionary_is_read_back_with_or_without_its_optional_keys():
    written = invoice().to_dict()
    assert written == REQUIRED | {"chain_id": 84532, "asset": "USDC"}
    assert Transfer.from_dict(written) == Transfer.from_dict(REQUIRED) == invoice()


def test_a_dictionary_can_name_a_chain_of_the_callers():
    own = Chain(id=777, name="own")
    transfer = invoice(chain=own, token="native")
    assert Transfer.from_dict(transfer.to_dict(), chains=[own]) == transfer


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"amount": 2}, "amount", "write it as a string"),
        ({"asset": "ETH"}, "asset", "the token is USDC, not 'ETH'"),
    ],
)
def test_a_dictionary_with_a_wrong_value_is_refused_by_name(change, field, words):
    with pytest.raises(InvalidTransfer, match=words) as caught:
        Transfer.from_dict(REQUIRED | change)
    assert caught.value.field == field


@pytest.mark.parametrize("token", ["USDC", OTHER])
def test_the_repr_is_the_call_that_builds_the_transfer(token):
    assert repr(invoice(token=token)) == (
        f"Transfer(task_id='invoice-42', chain='base-sepolia', recipient='{PAYEE}', "
        f"amount='1.5', token='{token}')"
    )
