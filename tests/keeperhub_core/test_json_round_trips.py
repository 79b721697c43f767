"""Operations and outcomes survive JSON, and a damaged dictionary gets a clear error."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import eth_abi
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keeperhub_core import (
    Candidate,
    Chain,
    ContractCall,
    Failed,
    InvalidCall,
    InvalidOutcome,
    InvalidTransfer,
    Reason,
    Receipt,
    Succeeded,
    Transfer,
    Unknown,
    operation_from_dict,
    outcome_from_dict,
)
from keeperhub_core._values.contracts.events import decode_event

PAYEE = "0x" + "c4" * 20
VAULT = "0x" + "7a" * 20
OWN_CHAIN = Chain(id=31337, name="local", coin="GAS", usdc="0x" + "11" * 20)
ABI = [
    "function swap((address token, uint256[] sums)[] legs, (int8, bool), bytes4, string note,"
    " bytes data) payable returns (bool)",
    "error TooSmall(uint256 minimum)",
    "event Swapped(uint256 amount, string note)",
]

TRANSFER = Transfer(task_id="t", chain="base-sepolia", recipient=PAYEE, amount="1.5", token="USDC")
CALL = ContractCall(
    task_id="c",
    chain="base-sepolia",
    contract=VAULT,
    function="swap",
    abi=ABI,
    args=[[(PAYEE, [2**256 - 1])], (-1, True), b"abcd", "7", b""],
    value="0.5",
)


def swapped(amount, note):
    topic = "0x" + CALL.function.events[0].signature_hash.hex()
    data = "0x" + eth_abi.encode(["uint256", "string"], [amount, note]).hex()
    return decode_event(CALL.function, VAULT, (topic,), data)


NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
PAID = Succeeded(
    message="Paid.",
    operation=CALL,
    vouched_by="chain",
    paid_earlier=False,
    received=Decimal("1.5"),
    receipts=(Receipt(hash="0x01", status="success", block_number=7),),
    events=(swapped(5, "5"),),
)
FAILED = Failed(message="Held.", operation=TRANSFER, reason="key_held", retry_at=NOON)
UNKNOWN = Unknown(
    message="Lost.",
    reason="key_expired",
    next_step="resolve",
    candidates=(Candidate(execution_id="e", status="running", started_at=NOON),),
)

text = st.text(max_size=8)
maybe_text = st.none() | text
task_ids = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8)
chains = st.sampled_from(["base-sepolia", 137, OWN_CHAIN])
words = st.integers(0, 2**256 - 1)
times = st.integers(0, 2**32).map(lambda seconds: datetime.fromtimestamp(seconds, UTC))
amounts = st.integers(1, 10**40).map(lambda units: Decimal(f"{units}E-6"))
transfers = st.builds(
    Transfer,
    task_id=task_ids,
    chain=chains,
    recipient=st.just(PAYEE),
    amount=amounts,
    token=st.sampled_from(["USDC", "native", VAULT]),
)
calls = st.builds(
    ContractCall,
    task_id=task_ids,
    chain=chains,
    contract=st.sampled_from(["USDC", VAULT]),
    function=st.just(CALL.function),
    args=st.tuples(
        st.lists(st.tuples(st.just(PAYEE), st.lists(words, max_size=2)), max_size=2),
        st.tuples(st.integers(-128, 127), st.booleans()),
        st.binary(min_size=4, max_size=4),
        text,
        st.binary(max_size=4),
    ),
    value=st.just(0) | amounts,
)
events = st.builds(swapped, words, text) | st.just(decode_event(CALL.function, VAULT, (), "0x"))
reasons = st.sampled_from([*Reason, "from_a_later_release"])


def tuples(items):
    return st.lists(items, max_size=2).map(tuple)


@st.composite
def outcomes(draw):
    operation = draw(st.none() | transfers | calls)
    shared = {
        "operation": st.just(operation),
        "message": text,
        "receipts": tuples(st.builds(Receipt, hash=text, status=text, gas_used=st.integers(0))),
        **dict.fromkeys(["task_id", "execution_id", "transaction_hash"], maybe_text),
    }
    problem = {**shared, "reason": reasons, "detail": maybe_text, "request_id": maybe_text}
    succeeded = st.builds(
        Succeeded,
        **shared,
        vouched_by=text,
        paid_earlier=st.booleans(),
        received=st.none() | st.just(Decimal(0)) | amounts,
        events=tuples(events) if isinstance(operation, ContractCall) else st.just(()),
    )
    unknown = st.builds(
        Unknown,
        **problem,
        next_step=st.sampled_from(["retry", "wait", "resolve", "review"]),
        candidates=tuples(st.builds(Candidate, execution_id=text, status=text, started_at=times)),
    )
    return draw(succeeded | st.builds(Failed, **problem, retry_at=st.none() | times) | unknown)


def through_json(value):
    return json.loads(json.dumps(value.to_dict()))


@settings(max_examples=settings().max_examples // 2)
@given(transfers | calls)
def test_an_operation_survives_json_with_its_key(operation):
    for read in (operation_from_dict, type(operation).from_dict):
        again = read(through_json(operation), chains=[OWN_CHAIN])
        assert (again, again.idempotency_key) == (operation, operation.idempotency_key)


@settings(max_examples=settings().max_examples // 2)
@given(outcomes())
def test_an_outcome_survives_json(outcome):
    for read in (outcome_from_dict, type(outcome).from_dict):
        assert read(through_json(outcome), chains=[OWN_CHAIN]) == outcome


def test_a_call_keeps_the_outputs_that_its_dry_run_checks_and_its_errors_and_events():
    assert ContractCall.from_dict(through_json(CALL)).function == CALL.function


def test_a_dictionary_written_by_hand_needs_only_the_constructors_arguments():
    transfer = {
        "task_id": "t",
        "chain": 84532,
        "recipient": PAYEE,
        "amount": "1.5",
        "token": "usdc",
    }
    assert operation_from_dict(transfer) == TRANSFER
    call = {"task_id": "c", "chain": "31337", "contract": VAULT, "function": "claim()"}
    assert operation_from_dict(call, chains=[OWN_CHAIN]) == ContractCall(
        task_id="c", chain=OWN_CHAIN, contract=VAULT, function="claim()"
    )


def test_an_outcome_from_a_later_release_is_read():
    assert outcome_from_dict(FAILED.to_dict() | {"added_later": 1}) == FAILED


MISSING = object()


def changed(value, changes):
    data = {**through_json(value), **changes}
    return {key: each for key, each in data.items() if each is not MISSING}


@pytest.mark.parametrize(
    ("operation", "changes", "message"),
    [
        (TRANSFER, {"amount": 1.5}, "amount: write it as a string"),
        (TRANSFER, {"amount": 2}, "amount: write it as a string"),
        (TRANSFER, {"amount": "0.0000001"}, "amount: .* too many decimals"),
        (TRANSFER, {"token": MISSING}, "token: it is missing"),
        (TRANSFER, {"note": "x"}, "the key 'note' is unknown; the keys are task_id"),
        (TRANSFER, {"chain_id": 8453}, "chain_id: base-sepolia has the id 84532"),
        (TRANSFER, {"chain": "local"}, "chain: 'local' is not a supported chain"),
        (TRANSFER, {"token": "native"}, "asset: the token is ETH, not 'USDC'"),
        (CALL, {"value": MISSING, "valeu": "1"}, "'valeu' is unknown; did you mean value"),
        (CALL, {"value": 1}, "value: write it as a string"),
        (CALL, {"function": MISSING}, "function: it is missing"),
        (CALL, {"args": []}, "args: .* takes 5 values"),
        (
            CALL,
            {"args": [[{"token": PAYEE, "sums": [10**18]}], ["1", True], "0x00000000", "", "0x"]},
            "args: write it as a string",
        ),
    ],
)
def test_a_wrong_operation_is_refused(operation, changes, message):
    with pytest.raises(InvalidCall if operation is CALL else InvalidTransfer, match=message):
        operation_from_dict(changed(operation, changes))


@pytest.mark.parametrize(
    ("outcome", "changes", "message"),
    [
        (PAID, {"outcome": "ok"}, "'succeeded' or 'failed' or 'unknown', not 'ok'"),
        (PAID, {"paid_earlier": "false"}, "outcome.paid_earlier: it must be true or false"),
        (PAID, {"vouched_by": MISSING}, "outcome.vouched_by: it is missing"),
        (PAID, {"received": "NaN"}, "outcome.received: it must be a plain number"),
        (PAID, {"received": 1.5}, "outcome.received: write it as a string"),
        (PAID, {"receipts": [{"hash": "0x"}]}, r"outcome.receipts\[0\].status: it is missing"),
        (PAID, {"receipts": [7]}, r"outcome.receipts\[0\]: it must be a table"),
        (PAID, {"operation": None}, "not a contract call"),
        (
            PAID,
            {"events": [changed(swapped(5, "5"), {"args": {"amount": "6", "note": "5"}})]},
            r"outcome.events\[0\] has a name or arguments",
        ),
        (FAILED, {"retry_at": "2027-01-01T12:00:00"}, "with a UTC offset"),
        (FAILED, {"retry_at": "tomorrow"}, "ISO 8601"),
        (FAILED, {"reason": None}, "outcome.reason: it must be a string"),
        (FAILED, {"operation": {}}, "operation cannot be read: task_id: it is missing"),
        (UNKNOWN, {"next_step": "later"}, "next_step must be one of retry, wait"),
    ],
)
def test_a_wrong_outcome_is_refused(outcome, changes, message):
    with pytest.raises(InvalidOutcome, match=message):
        outcome_from_dict(changed(outcome, changes))


def test_one_kind_of_outcome_is_never_read_as_another():
    with pytest.raises(InvalidOutcome, match="must be 'failed', not 'unknown'"):
        Failed.from_dict(UNKNOWN.to_dict())


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


def replaced(value, path, junk):
    if not path:
        return junk
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], junk)
    return copy


@pytest.mark.parametrize("value", [TRANSFER, CALL, PAID, FAILED, UNKNOWN], ids=type)
def test_junk_anywhere_is_read_or_raises_the_documented_error(value):
    is_operation = isinstance(value, Transfer | ContractCall)
    read = operation_from_dict if is_operation else outcome_from_dict
    error = InvalidTransfer if is_operation else InvalidOutcome
    data, refusals = through_json(value), 0
    for path in paths(data):
        if value is PAID and path[:1] == ("operation",) and path[1:]:
            continue  # The case of CALL covers these.
        for junk in (None, 1.5, True, "?", [[]], {"?": 1}):
            try:
                read(replaced(data, path, junk))
            except error:
                refusals += 1
    assert refusals > len(data)
