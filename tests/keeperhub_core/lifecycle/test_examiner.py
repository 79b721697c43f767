"""The verdict on one execution, for each pair of KeeperHub's report and the node's receipt."""

from datetime import UTC, datetime
from decimal import Decimal
from email.utils import formatdate

import pytest
from attrs import evolve

from keeperhub_core import Policy, Receipt
from keeperhub_core._lifecycle.examine import Examiner
from keeperhub_core._lifecycle.verdicts import REVERTED_MESSAGE, Paid, Unpaid
from keeperhub_core._operations.transfer import TransferOperation
from keeperhub_core._task.record import Execution, new_record
from keeperhub_core._values.executions import ExecutionSnapshot
from keeperhub_core._values.time import Stamp
from keeperhub_core.machine import CallNode, NoReply, Verification
from tests.keeperhub_core.lifecycle.node import BLOCK, Node, log
from tests.keeperhub_core.lifecycle.scenario import COIN, DAY, HOUR, Scenario, reply
from tests.support import OTHER, PAYEE, invoice

HASH, SECOND, WALLET = "0x" + "11" * 32, "0x" + "22" * 32, "0x" + "a1" * 20
NO_GAS = "Insufficient ETH balance. Have: 0.0, Need: 0.1. Fund the wallet."


def receipt(status, hash=HASH):
    verified = status == "success"
    return {"hash": hash, "receiptStatus": status, "verified": verified, "blockNumber": BLOCK}


def report(status, *receipts, **more):
    return {"status": status, "transactionHash": HASH, "receipts": receipts} | more


REPORTS = {
    "paid": report("completed", receipt("success")),
    "reverted": report("failed", receipt("reverted")),
    "inner failure": report("failed", receipt("safe_inner_failure")),
    "running": report("running", pollIntervalHint=7),
    "unconfirmed": report("unconfirmed", pollIntervalHint=7),
    "failed": report("failed"),
    "no hash": report("running", transactionHash=None),
    "unreadable": None,
}
NODES = {
    "paid": {},
    "reverted": {"status": 0},
    "no receipt": {"status": None},
    "behind": {"status": None, "head": BLOCK - 1},
    "no payment": {"logs": []},
    "other payer": {"logs": [log(OTHER)]},
    "down": {"broken": ("eth_blockNumber",)},
    "relayed": {"input": "0x12"},
}


class Case:
    """One execution of the default invoice, which the journal first saw ``age`` seconds ago."""

    def __init__(self, says, shows=None, *, age=0, disputed=False, coin=False, **settings):
        self.scenario = Scenario()
        self.scenario.intercept, self.fields = self.answer, REPORTS[says]
        self.node = Node(**{"sender": WALLET, "logs": [log(WALLET)]} | NODES.get(shows, {}))
        self.settings = Verification(chain_ids=frozenset({84532} if shows else ()), **settings)
        self.now = self.scenario.now.wall
        seen = ExecutionSnapshot("x", "running", None if says == "no hash" else HASH)
        execution = Execution(seen, Stamp(0, 0, "other", self.now - age - 1), disputed=disputed)
        transfer = invoice(**COIN if coin or shows == "relayed" else {})
        record = new_record(TransferOperation(transfer))
        self.record = evolve(record, wallet=WALLET, executions=(execution,))

    def answer(self, command):
        if isinstance(command, CallNode):
            return self.node(command)
        date = formatdate(self.now, usegmt=True)
        if self.fields is None:
            return reply({}, 503, date=date)
        return reply({"executionId": "x", "network": "84532"} | self.fields, date=date)

    def run(self, flow, deadline=None, **policy):
        core = self.scenario.core(verification=self.settings, policy=Policy(**policy))
        machine = core._machine("examine", lambda context: flow(Examiner(context)), deadline)
        return self.scenario.run(core, machine)

    def examine(self, **fields):
        self.fields = self.fields and self.fields | fields
        return self.run(lambda examiner: examiner.examine("x", self.record))


def summary(verdict):
    """Returns the verdict as words: its kind or reason, and each flag that is set."""
    if isinstance(verdict, Paid | Unpaid):
        evidence = verdict.payment if isinstance(verdict, Paid) else verdict.problem
        words = [type(verdict).__name__, evidence.vouched_by]
        return " ".join(words + ["node_agrees"] * verdict.node_agrees)
    assert verdict.snapshot.id == "x"
    flags = ("disputed", "may_still_pay", "shown_paid", "read_error")
    words = [verdict.problem.reason, verdict.next_step, verdict.cause.name]
    return " ".join(words + [flag for flag in flags if getattr(verdict, flag)])


WAITING = "pending wait PENDING may_still_pay"
DISAGREE = "sources_disagree resolve PERMANENT disputed"
NO_NODE = "node_unavailable review TRANSIENT_ERROR may_still_pay"


@pytest.mark.parametrize(
    ("says", "shows", "expected"),
    [
        ("paid", None, "Paid keeperhub"),
        ("paid", "paid", "Paid chain node_agrees"),
        ("paid", "down", "Paid keeperhub"),
        ("paid", "relayed", "Paid keeperhub node_agrees"),
        ("paid", "reverted", DISAGREE),
        ("paid", "no payment", DISAGREE),
        ("paid", "other payer", f"{DISAGREE} shown_paid"),
        ("paid", "no receipt", "sources_disagree wait PENDING disputed may_still_pay"),
        ("paid", "behind", f"{WAITING} shown_paid"),
        ("reverted", None, "Unpaid keeperhub"),
        ("reverted", "down", "Unpaid keeperhub"),
        ("reverted", "reverted", "Unpaid chain node_agrees"),
        ("reverted", "paid", f"{DISAGREE} shown_paid"),
        ("reverted", "relayed", DISAGREE),
        ("reverted", "no payment", DISAGREE),
        ("reverted", "no receipt", "sources_disagree wait PENDING disputed may_still_pay"),
        ("reverted", "behind", WAITING),
        ("inner failure", None, "unproven resolve PERMANENT"),
        ("inner failure", "paid", "Paid chain node_agrees"),
        ("inner failure", "no payment", "Unpaid chain node_agrees"),
        ("inner failure", "other payer", "unproven resolve PERMANENT disputed shown_paid"),
        ("inner failure", "relayed", "unproven resolve PERMANENT"),
        ("inner failure", "no receipt", WAITING),
        ("running", "paid", "Paid chain node_agrees"),
        ("running", "reverted", WAITING),
        ("running", "relayed", WAITING),
        ("running", "no receipt", WAITING),
        ("running", "no payment", "unproven resolve PERMANENT disputed"),
        ("running", "down", f"{WAITING} read_error"),
        ("unconfirmed", "reverted", "Unpaid chain node_agrees"),
        ("failed", "no payment", "unproven resolve PERMANENT disputed"),
        ("no hash", "paid", WAITING),
        ("unreadable", "paid", "Paid chain node_agrees"),
        ("unreadable", None, "unavailable wait TRANSIENT_ERROR may_still_pay read_error"),
    ],
)
def test_either_source_settles_an_execution_unless_the_other_contradicts_it(says, shows, expected):
    assert summary(Case(says, shows).examine()) == expected


@pytest.mark.parametrize(
    ("says", "shows", "options", "expected"),
    [
        ("paid", "down", {"require_chain": True}, f"{NO_NODE} shown_paid read_error"),
        ("paid", "down", {"confirmations": 2}, "Paid keeperhub"),
        ("reverted", "down", {"confirmations": 2}, f"{NO_NODE} read_error"),
        ("paid", "paid", {"confirmations": 2}, f"{WAITING} shown_paid"),
        ("paid", "relayed", {"require_chain": True}, "unproven resolve PERMANENT shown_paid"),
        ("paid", "paid", {"disputed": True}, "Paid chain node_agrees"),
        (
            "reverted",
            "down",
            {"disputed": True},
            "sources_disagree review TRANSIENT_ERROR may_still_pay read_error",
        ),
        ("reverted", None, {"disputed": True}, "sources_disagree review PERMANENT may_still_pay"),
    ],
)
def test_when_keeperhubs_word_is_not_enough(says, shows, options, expected):
    assert summary(Case(says, shows, **options).examine()) == expected


@pytest.mark.parametrize(
    ("says", "shows", "options", "message"),
    [
        ("paid", "reverted", {}, "KeeperHub says it succeeded. The node shows it reverted."),
        ("reverted", "paid", {}, "KeeperHub says it reverted. The node shows the payment."),
        ("reverted", "reverted", {}, REVERTED_MESSAGE),
        ("running", "reverted", {}, "The execution is running. The node shows it reverted."),
        (
            "paid",
            "no receipt",
            {},
            f"KeeperHub says it succeeded. The node, at block {BLOCK}, has no such receipt.",
        ),
        (
            "running",
            "no receipt",
            {},
            f"The execution is running. The node, at block {BLOCK}, has no receipt yet.",
        ),
        (
            "paid",
            "paid",
            {"confirmations": 2},
            "KeeperHub says it succeeded. It has 1 of 2 confirmations.",
        ),
        (
            "paid",
            "down",
            {"require_chain": True},
            "KeeperHub says it succeeded. The node could not be read.",
        ),
        (
            "paid",
            None,
            {"disputed": True},
            "KeeperHub says it succeeded. No node is set for this chain. A node disagreed earlier.",
        ),
        (
            "inner failure",
            "no payment",
            {},
            "The Safe's inner call failed, and the node shows that no money moved.",
        ),
    ],
)
def test_the_message_gives_what_each_source_said(says, shows, options, message):
    assert Case(says, shows, **options).examine().problem.message == message


def test_a_failure_that_the_node_proves_names_its_execution_and_keeps_the_receipt():
    verdict = Case("unconfirmed", "reverted").examine()
    assert (verdict.problem.reason, verdict.problem.execution_id) == ("reverted", "x")
    assert verdict.snapshot.receipts == (
        Receipt(hash=HASH, status="reverted", source="chain", block_number=BLOCK, gas_used=21000),
    )


@pytest.mark.parametrize("shows", ["reverted", "no receipt"])
def test_keeperhubs_poll_interval_is_kept_when_the_node_settles_nothing(shows):
    verdict = Case("running", shows).examine()
    assert verdict.retry_after == 7
    assert len(verdict.snapshot.receipts) == (shows == "reverted")


def test_a_node_that_is_down_is_an_error_that_may_pass():
    error = Case("running", "down").examine().read_error
    assert (error.problem.reason, error.problem.message, error.retryable) == (
        "node_unavailable",
        "The node could not be read.",
        True,
    )


@pytest.mark.parametrize(
    ("shows", "remark"),
    [
        ("down", "The chain was not heard. The node could not be read."),
        (
            "relayed",
            "The node shows it mined, but cannot see inside a relayed or Safe transaction.",
        ),
    ],
)
def test_a_payment_on_keeperhubs_word_says_why_the_node_did_not_confirm_it(shows, remark):
    payment = Case("paid", shows).examine().payment
    assert (payment.remark, payment.snapshot.hash, payment.logs) == (remark, HASH, ())


@pytest.mark.parametrize(("shows", "payer"), [(None, OTHER), ("paid", WALLET)])
def test_a_payment_has_its_fee_and_its_payer_by_the_node_or_else_by_keeperhub(shows, payer):
    trace = {"executedCall": {"from": OTHER}}
    verdict = Case("paid", shows).examine(result=trace, sponsored=False, gasUsedWei=str(10**15))
    assert (verdict.payment.fee, verdict.payment.payer) == (Decimal("0.001"), payer)


def test_a_report_without_a_hash_is_judged_with_the_hash_in_the_journal():
    refusal = {"error": "No token selected", "result": {"broadcastAttempted": False}}
    verdict = Case("failed").examine(transactionHash=None, **refusal)
    assert (verdict.problem.reason, verdict.snapshot.hash) == ("unproven", HASH)


def test_an_unreadable_execution_that_no_task_owns_is_one_to_wait_for():
    verdict = Case("unreadable").run(lambda examiner: examiner.examine("x", None))
    assert (verdict.next_step, verdict.read_error.problem.reason) == ("wait", "unavailable")


def test_a_shortfall_of_gas_comes_with_advice():
    assert Case("failed").examine(error=NO_GAS).problem.message == (
        "KeeperHub calls the execution failed, with no proof either way. Most likely it is out of "
        "gas: fund the signing wallet with ETH on base-sepolia."
    )


@pytest.mark.parametrize(("says", "lifetime"), [("no hash", 2 * HOUR), ("running", DAY)])
@pytest.mark.parametrize("known_from", ["journal", "report"])
def test_waiting_ends_when_the_execution_is_too_old_to_land(says, lifetime, known_from):
    def at_age(age):
        if known_from == "journal":
            return summary(Case(says, age=age).examine())
        case = Case(says)
        created = datetime.fromtimestamp(case.now - age, UTC).isoformat()
        case.record = None
        return summary(case.examine(createdAt=created))

    assert at_age(lifetime - 1) == WAITING
    assert at_age(lifetime) == "pending resolve PERMANENT"


def test_an_old_execution_keeps_its_next_step_if_the_status_cannot_be_read():
    verdict = Case("unreadable", age=DAY).examine()
    assert summary(verdict) == "unavailable wait TRANSIENT_ERROR read_error"


def test_an_old_execution_that_lacks_only_confirmations_is_still_waited_for():
    assert summary(Case("running", "paid", age=DAY, confirmations=2).examine()) == WAITING


def test_a_node_is_required_for_the_chain_of_an_execution_that_no_task_owns():
    case = Case("paid", "paid", require_chain=True)
    case.record = None
    assert case.examine().problem.message.endswith("does not say what it was to pay.")
    elsewhere = case.examine(network="1")
    assert summary(elsewhere) == "node_unavailable review PERMANENT may_still_pay shown_paid"


def test_a_node_that_stops_answering_does_not_leave_the_verdict_to_keeperhub():
    case = Case("paid", "paid", confirmations=2)

    def twice(examiner):
        yield from examiner.examine("x", case.record)
        case.node.broken = ("eth_blockNumber",)
        return (yield from examiner.examine("x", case.record))

    assert summary(case.run(twice)) == f"{NO_NODE} shown_paid read_error"
    assert case.node.asked == [
        "eth_chainId",
        "eth_blockNumber",
        "eth_getTransactionReceipt",
        *["eth_blockNumber"] * 2,
    ]


def test_a_node_on_another_chain_is_asked_nothing_more():
    case = Case("paid", "reverted")
    case.node.chain_id = 1
    assert case.examine().payment.remark.endswith("The node serves chain 1, not 84532.")
    assert set(case.node.asked) == {"eth_chainId"}


def test_one_transaction_that_paid_outweighs_another_that_reverted():
    case = Case("failed", "paid")
    case.node.status_of = {HASH: 0}
    payment = case.examine(receipts=[receipt("not_found", SECOND)]).payment
    assert payment.snapshot.hash == SECOND
    assert [(each.source, each.hash, each.status) for each in payment.snapshot.receipts] == [
        ("keeperhub", SECOND, "not_found"),
        ("chain", HASH, "reverted"),
        ("chain", SECOND, "success"),
    ]


def test_the_nodes_receipt_replaces_the_one_that_it_gave_before():
    case = Case("unreadable", "paid")
    (known,) = case.record.executions
    stale = Receipt(hash=HASH, status="reverted", source="chain")
    known = evolve(known, snapshot=evolve(known.snapshot, receipts=(stale,)))
    case.record = evolve(case.record, executions=(known,))
    assert [each.status for each in case.examine().payment.snapshot.receipts] == ["success"]


@pytest.mark.parametrize(
    ("head", "needed", "is_paid"),
    [(BLOCK - 5, 1, True), (BLOCK + 1, 2, True), (BLOCK + 1, 3, False)],
)
def test_a_receipts_own_block_is_its_first_confirmation(head, needed, is_paid):
    case = Case("paid", "paid", confirmations=needed)
    case.node.head = head
    assert isinstance(case.examine(), Paid) == is_paid


@pytest.mark.parametrize(("sponsored", "source"), [(False, "chain"), (True, "keeperhub")])
def test_the_node_cannot_vouch_for_a_sponsored_transfer_of_the_coin(sponsored, source):
    case = Case("paid", "paid", coin=True)
    case.node.target, case.node.value = PAYEE, 10**15
    assert case.examine(sponsored=sponsored).payment.vouched_by == source


def test_a_listed_account_may_pay_for_the_wallet():
    verdict = Case("paid", "other payer", paying_accounts=[OTHER]).examine()
    assert (verdict.payment.vouched_by, verdict.payment.payer) == ("chain", OTHER)


@pytest.mark.parametrize(
    ("deadline", "request_timeout", "expected"), [(120, 30, 5), (120, 2, 2), (1.65, 30, 0.5)]
)
def test_a_node_that_hangs_leaves_time_for_keeperhubs_answer(deadline, request_timeout, expected):
    case, timeouts = Case("paid", "paid"), []

    def hang(command):
        timeouts.append(command.timeout)
        return NoReply(sent=True, cause="silence")

    case.node = hang
    verdict = case.run(
        lambda examiner: examiner.examine("x", case.record),
        deadline,
        request_timeout=request_timeout,
    )
    assert (summary(verdict), timeouts) == ("Paid keeperhub", [pytest.approx(expected)] * 2)


def test_the_node_is_not_asked_once_the_time_is_up():
    case = Case("paid", "paid")
    case.scenario.latency = 1
    verdict = case.run(lambda examiner: examiner.examine("x", case.record), 0.625)
    assert (summary(verdict), case.node.asked) == ("Paid keeperhub", [])
