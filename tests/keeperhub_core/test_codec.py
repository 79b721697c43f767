"""The stored format of a record, in both directions. Users hold documents like these."""

import contextlib
import json
import re
from decimal import Decimal

import attrs
import pytest

from keeperhub_core import BudgetStatus, ContractCall, JournalError, Receipt
from keeperhub_core._operations.call import CallOperation
from keeperhub_core._operations.run_details import Arrival, RunDetails
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._task.codec import STORED_NAMES, decode, decode_runs, encode, encode_run
from keeperhub_core._task.outside_runs import Acceptance, StoredRun
from keeperhub_core._task.record import (
    Approval,
    Approver,
    ChainWatch,
    DismissedSends,
    EarlierDetails,
    Ending,
    Entry,
    Execution,
    Postponement,
    Record,
    Rejection,
    Send,
    Submission,
)
from keeperhub_core._values.executions import ExecutionSnapshot, Log, Payment
from keeperhub_core._values.reasons import Problem
from keeperhub_core._values.time import Stamp
from keeperhub_core.machine import read_task
from tests.support import PAYEE, invoice

USDC = "0x036cbd53842c5426634e7929541ec2318f3dcf7e"
STAMP = Stamp(1.0, 2.0, "clock", 3.0)
STORED_STAMP = {"wall": 1.0, "monotonic": 2.0, "clock": "clock", "server": 3.0}
PROBLEM = Problem("reverted", "m", "d", "r", "chain", "x", 4.0, "twin")
STORED_PROBLEM = {
    "reason": "reverted", "message": "m", "detail": "d", "request_id": "r", "vouched_by": "chain",
    "execution_id": "x", "retry_at": 4.0, "related_task_id": "twin",
}  # fmt: skip
RECEIPT = Receipt(hash="0x1", status="success", source="chain", block_number=5, gas_used=6)
SNAPSHOT = ExecutionSnapshot("x", "completed", "0x1", "link", (RECEIPT,))
STORED_SNAPSHOT = {
    "id": "x", "status": "completed", "hash": "0x1", "link": "link",
    "receipts": [
        {"hash": "0x1", "status": "success", "source": "chain", "block_number": 5, "gas_used": 6}
    ],
}  # fmt: skip
SEND = Send("s", STAMP, 30.0, 1, 2, "x", 4.0)
STORED_SEND = {
    "id": "s", "at": STORED_STAMP, "timeout": 30.0, "began": 1, "ended": 2, "execution_id": "x",
    "lasted": 4.0,
}  # fmt: skip

RECORD = Record(
    TransferOperation(invoice()),
    key="key",
    body="body",
    wallet="wallet",
    key_fingerprints=("f",),
    sends=(SEND,),
    executions=(Execution(SNAPSHOT, STAMP, PROBLEM, disputed=True),),
    payment=Payment("chain", SNAPSHOT, Decimal("1.4"), "remark", 7.0, Decimal("0.01"), "payer"),
    failure=PROBLEM,
    key_used_elsewhere=True,
    resend_blocker=PROBLEM,
    declared_unpaid=("z",),
    history=(Entry(9.0, "resolved", "m", "x", "me"),),
)
DOCUMENT = {
    "format": 3,
    "transfer": {
        "task_id": "invoice-42",
        "chain": {
            "id": 84532, "name": "base-sepolia", "coin": "ETH", "usdc": USDC, "usdc_decimals": 6,
            "explorer_url": "https://sepolia.basescan.org",
        },
        "recipient": PAYEE, "amount": "1.5", "token": USDC,
    },
    "kind": "transfer", "key": "key", "body": "body", "wallet": "wallet", "fingerprints": ["f"],
    "sends": [STORED_SEND],
    "executions": [
        {"seen": STORED_SNAPSHOT, "at": STORED_STAMP, "failure": STORED_PROBLEM, "disputed": True}
    ],
    "payment": {
        "vouched_by": "chain", "seen": STORED_SNAPSHOT, "received": "1.4", "remark": "remark",
        "at": 7.0, "fee": "0.01", "payer": "payer",
    },
    "failure": STORED_PROBLEM, "shared_key": True,
    "blocked": STORED_PROBLEM, "disowned": ["z"],
    "history": [{"at": 9.0, "kind": "resolved", "message": "m", "execution_id": "x", "by": "me"}],
}  # fmt: skip
CALL = ContractCall(
    task_id="t", chain=84532, contract=PAYEE, function="f((bytes1, uint8[]) a)", args=[[b"a", [1]]]
)
STORED_CALL = {
    "task_id": "t", "chain": DOCUMENT["transfer"]["chain"], "contract": PAYEE,
    "abi": [{
        "type": "function", "name": "f", "outputs": [], "stateMutability": "nonpayable",
        "inputs": [{
            "name": "a", "type": "tuple",
            "components": [{"name": "", "type": "bytes1"}, {"name": "", "type": "uint8[]"}],
        }],
    }],
    "args": {"a": ["0x61", ["1"]]}, "value": "0", "token_decimals": 6,
}  # fmt: skip
BUDGET = BudgetStatus(
    token="USDC", window=60.0, limit=Decimal(3), used=Decimal(1), left=Decimal(2),
    per_recipient=True, recipient=PAYEE,
)  # fmt: skip
APPROVAL = Approval(
    "r",
    "approved",
    ("why",),
    1.0,
    2.0,
    3.0,
    4.0,
    False,
    (BUDGET,),
    "me",
    "note",
    (Approver("me", -1.0, "note", True),),
)
STORED_APPROVAL = {
    "request_id": "r", "state": "approved", "reasons": ["why"], "requested_at": 1.0,
    "expires_at": 2.0, "lifetime": 3.0, "clock_offset": 4.0, "paid_before": False,
    "budgets": [
        {
            "token": "USDC", "window": 60.0, "limit": "3", "used": "1", "left": "2",
            "per_recipient": True, "recipient": PAYEE,
        }
    ],
    "decided_by": "me", "note": "note",
    "approvers": [{"name": "me", "at": -1.0, "note": "note", "amount_was_unknown": True}],
}  # fmt: skip
STORED_DETAILS = {
    "operation": {"transfer": DOCUMENT["transfer"], "kind": "transfer"}, "key": "k", "body": "b",
    "wallet": "w", "key_fingerprints": ["f"], "declared_unpaid": ["z"],
}  # fmt: skip
DETAILS = RunDetails(
    kind="transfer", chain_id=1, paid=False, contract="c", recipient="r", amount=Decimal("1.5"),
    symbol="S", listed_token="t", looks_like_coin_transfer=True, function="f()",
    arguments={"arg0": "1"}, target="to", value=2, input="0x",
    arrivals=(Arrival("t", "r", Decimal(1)),), node_answered=True, decimals=8,
)  # fmt: skip
STORED_RUN_DETAILS = {
    "kind": "transfer", "chain_id": 1, "paid": False, "contract": "c", "recipient": "r",
    "amount": "1.5", "symbol": "S", "listed_token": "t", "looks_like_coin_transfer": True,
    "function": "f()", "arguments": {"arg0": "1"}, "target": "to", "value": 2, "input": "0x",
    "arrivals": [{"token": "t", "recipient": "r", "amount": "1"}], "node_answered": True,
    "decimals": 8,
}  # fmt: skip
RUN = StoredRun(
    id="x", started_at=1.0, status="error", hash="0x1", listed_by=("f",), details=DETAILS,
    is_read=True, is_final=True, is_other_programs=True, acceptance=Acceptance(2.0, "note", "me"),
)  # fmt: skip
STORED_RUN = {
    "id": "x", "started_at": 1.0, "status": "error", "hash": "0x1", "listed_by": ["f"],
    "details": STORED_RUN_DETAILS, "is_read": True, "is_final": True, "is_other_programs": True,
    "acceptance": {"at": 2.0, "note": "note", "by": "me"},
}  # fmt: skip
LOOK_ALIKE = {"allow_repeat": True, "invoice": "7", "repeats": "t", "attended_until": 6.0}
CASES = {
    "a corrected task": (
        attrs.evolve(RECORD, corrected_from=("a",)),
        DOCUMENT | {"corrected_from": ["a"]},
    ),
    "outside runs": (
        attrs.evolve(RECORD, outside_runs=("a",), other_runs=("b",), closed_lost_sends=(SEND,)),
        DOCUMENT | {"outside_runs": ["a"], "other_runs": ["b"], "closed_lost_sends": [STORED_SEND]},
    ),
    "evidence from the chain": (
        attrs.evolve(
            RECORD,
            executions=(Execution(attrs.evolve(SNAPSHOT, nonce=0, deadline=8), STAMP),),
            chain_watch=ChainWatch(1.0, ("0x2",), required=True),
            claimed_hash="0x1",
        ),
        DOCUMENT
        | {
            "executions": [
                {"seen": STORED_SNAPSHOT | {"nonce": 0, "deadline": 8}, "at": STORED_STAMP}
            ],
            "chain_watch": {"since": 1.0, "ruled_out": ["0x2"], "required": True},
            "claimed_hash": "0x1",
        },
    ),
    "an approval": (
        attrs.evolve(RECORD, approval=APPROVAL),
        DOCUMENT | {"approval": STORED_APPROVAL},
    ),
    "an ended request": (
        attrs.evolve(RECORD, approval=attrs.evolve(APPROVAL, has_ended=True)),
        DOCUMENT | {"approval": STORED_APPROVAL | {"has_ended": True}},
    ),
    "a look-alike": (
        attrs.evolve(
            RECORD,
            approval=attrs.evolve(APPROVAL, only_repeat=True, duplicate_window=5.0),
            **LOOK_ALIKE,
        ),
        DOCUMENT
        | {"approval": STORED_APPROVAL | {"only_repeat": True, "duplicate_window": 5.0}}
        | LOOK_ALIKE,
    ),
    "the queue": (
        attrs.evolve(
            RECORD,
            submission=Submission(1.0, 2.0, ("{}",), True, ("row",), True, 1),
            postponement=Postponement("queued", 3.0, 1),
            failure=Problem("cancelled", "No.", is_final=True),
            ending=Ending(1, 4.0),
            entries_dropped=2,
        ),
        DOCUMENT
        | {
            "submission": {"at": 1.0, "expires_at": 2.0, "limits": ["{}"], "allow_repeat": True}
            | {"equal_rows": ["row"], "may_repeat_batch": True, "reverts": 1},
            "postponement": {"state": "queued", "until": 3.0, "times": 1},
            "failure": {"reason": "cancelled", "message": "No.", "is_final": True},
            "ending": {"number": 1, "at": 4.0},
            "entries_dropped": 2,
        },
    ),
    "a correction with labels, for two approvers": (
        attrs.evolve(
            RECORD,
            operation=TransferOperation(invoice(payee="p", memo="m", labels_by_model=True)),
            approval=attrs.evolve(
                APPROVAL, needed=2, excluded=("you",), rejections=(Rejection("old", "why"),)
            ),
        ),
        DOCUMENT
        | {
            "transfer": DOCUMENT["transfer"] | {"payee": "p", "memo": "m", "labels_by_model": True},
            "approval": STORED_APPROVAL
            | {
                "needed": 2,
                "excluded": ["you"],
                "rejections": [{"key": "old", "description": "why"}],
            },
        },
    ),
    "an approved payment": (
        attrs.evolve(RECORD, payment=attrs.evolve(RECORD.payment, approved_by="me")),
        DOCUMENT | {"payment": DOCUMENT["payment"] | {"approved_by": "me"}},
    ),
    "contract call": (
        attrs.evolve(
            RECORD,
            operation=CallOperation(CALL, 6),
            payment=Payment("chain", logs=(Log(PAYEE, ("0x01",), "0x02"),)),
        ),
        {name: value for name, value in DOCUMENT.items() if name != "transfer"}
        | {"kind": "contract-call", "call": STORED_CALL}
        | {
            "payment": {
                "vouched_by": "chain",
                "logs": [{"address": PAYEE, "topics": ["0x01"], "data": "0x02"}],
            }
        },
    ),
    "earlier details": (
        attrs.evolve(
            RECORD,
            earlier_details=(EarlierDetails(RECORD.operation, "k", "b", "w", ("f",), ("z",)),),
        ),
        DOCUMENT | {"earlier_details": [STORED_DETAILS]},
    ),
    "format 1": (RECORD, DOCUMENT),
    "dismissed sends": (
        attrs.evolve(RECORD, dismissed=DismissedSends((SEND,), ("c",))),
        DOCUMENT | {"dismissed": {"sends": [STORED_SEND], "candidate_ids": ["c"]}},
    ),
}


@pytest.mark.parametrize(("record", "document"), CASES.values(), ids=CASES)
def test_a_record_and_its_document_correspond(record, document):
    assert json.loads(encode(record).document) == document
    assert decode(json.dumps(document)) == record


def test_an_approval_that_was_stored_without_approvers_has_one():
    stored = {name: value for name, value in STORED_APPROVAL.items() if name != "approvers"}
    expected = attrs.evolve(APPROVAL, approvers=(Approver("me", -1.0, "note"),))
    assert decode(json.dumps(DOCUMENT | {"approval": stored})).approval == expected


@pytest.mark.parametrize(
    ("text", "is_proven"),
    [("Daily pay-as-you-go spend limit reached.", True), ("Insufficient ETH balance.", False)],
)
def test_a_stored_failure_to_broadcast_is_proven_only_by_its_text(text, is_proven):
    failure = Problem("not_broadcast", "Not sent.", text, vouched_by="keeperhub")
    execution = Execution(ExecutionSnapshot("x", "failed"), Stamp(0, 0, "ours"), failure)
    stored = attrs.evolve(RECORD, payment=None, sends=(), executions=(execution,), failure=failure)
    record = decode(encode(stored).document)
    assert record.state == ("failed" if is_proven else "unresolved")
    assert decode(encode(record).document) == record


def test_a_runs_details_are_stored_and_damaged_ones_say_nothing():
    assert json.loads(encode_run(RUN).document) == STORED_RUN
    stored = {"x": json.dumps(STORED_RUN), "y": '{"details": {"amount": "x"}}', "z": "{"}
    assert decode_runs(stored) == {"x": RUN, "y": StoredRun(id="y"), "z": StoredRun(id="z")}


def test_the_cases_use_every_stored_name():
    text = json.dumps([STORED_RUN, *(document for _, document in CASES.values())])
    names = {name for stored in STORED_NAMES.values() for name in stored.values()}
    assert {name for name in names if f'"{name}":' not in text} == set()


def test_a_field_that_was_left_out_means_what_it_meant():
    defaults = {
        f"{cls.__name__}.{field.name}": field.default
        for cls in STORED_NAMES
        for field in attrs.fields(cls)
        if field.default and field.default is not attrs.NOTHING
        if not isinstance(field.default, attrs.Factory)
        if cls.__name__ != "Chain"  # A chain is stored whole.
    }
    assert defaults == {"Receipt.source": "keeperhub", "Approval.needed": 1}


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (json.dumps(DOCUMENT | {"format": 4}), "newer"),
        (json.dumps(DOCUMENT | {"kind": "swap"}), "corrupt"),
        (json.dumps(DOCUMENT | {"history": []}), "corrupt"),
        (json.dumps(DOCUMENT | {"payment": {"vouched_by": "keepe2hub"}}), "corrupt"),
        (json.dumps(DOCUMENT | {"payment": {"vouched_by": "chain", "at": 1.8e15}}), "corrupt"),
        ("", "corrupt"),
        ("[" * 10_000, "corrupt"),
    ],
    ids=range(7),
)
def test_an_unreadable_document_is_an_error(document, words):
    with pytest.raises(JournalError, match=words):
        decode(document)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_flipped_bit_gives_a_task_or_a_journal_error(case):
    # A flip can turn the point of a realistic time into a digit.
    text = re.sub(r'"at": [\d.]+', '"at": 1800000000.123456', json.dumps(CASES[case][1]))
    assert read_task(text).updated_at.year == 2027
    for index, character in enumerate(text):
        for bit in range(7):
            with contextlib.suppress(JournalError):
                read_task(text[:index] + chr(ord(character) ^ 1 << bit) + text[index + 1 :])
