"""Which tasks hold which, and what an approval or ``allow_repeat`` then lets through."""

import attrs
import pytest

from keeperhub_core import JournalError, Limits
from keeperhub_core._limits.look_alikes import RequestReport
from keeperhub_core._task.approval_commands import approve_command, reject_command
from keeperhub_core._task.payment_keys import Name
from keeperhub_core.testing import Fault
from tests.keeperhub_core.lifecycle.scenario import COIN, DAY, HOUR, TASK, Scenario
from tests.support import OTHER, invoice

ASK = Limits(ask_above={"USDC": 1})


def pay(scenario, task_id, *, limits=None, allow_repeat=False, **changes):
    transfer = invoice(task_id, **changes)
    outcome = scenario.hub().transfer(transfer, limits=limits, allow_repeat=allow_repeat)
    return getattr(outcome, "reason", "paid")


def approve(scenario, task_id, by="me", **options):
    fingerprint = scenario.hub().show(task_id).approval.fingerprint
    decision = {"by": by, "note": None, "now": scenario.service.now, "timeout": 1}
    scenario.store.use(approve_command(task_id, fingerprint=fingerprint, **decision, **options))
    scenario.advance(5)


def shown(scenario, task_id):
    (document,) = (row.document for row in scenario.store if row.summary.task_id == task_id)
    report = RequestReport(document, scenario.service.now, 1)
    return report.read(scenario.store.use(report.command)).look_alike


def reject(scenario, task_id):
    now = scenario.service.now
    scenario.store.use(reject_command(task_id, by="me", note=None, now=now, timeout=1))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("INV-42", "pay_invoice_042_retry", True),
        ("42", "order #42", True),
        ("rent-jan-2027", "2027 January rent", True),
        ("refund-7", "refund-8", False),
        ("refund-7", "refund-7-2", False),
        ("rent-jan-2027", "rent-feb-2027", False),
        ("salary-maria-mar-2027", "salary-maria-apr-2027", False),
        ("payroll-jan jan", "payroll-feb jan", False),
        ("salary-maria-mar-2027", "2027 March salary, Maria", True),
        ("salary-mar-maria", "salary-maria-march", True),
        ("run-1-2", "run-2-1", False),
        ("order-42", "invoice-42", False),
    ],
)
def test_names_look_alike_by_their_numbers_and_the_starts_of_their_words(one, other, expected):
    one, other = Name.of(one), Name.of(other)
    assert one.looks_like(other) == other.looks_like(one) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"amount": "1.50"}, "duplicate"),
        ({}, {"amount": "1.6"}, "paid"),
        ({}, {"recipient": OTHER}, "paid"),
        ({}, {"chain": "base-mainnet"}, "paid"),
        ({"chain": "ethereum-mainnet"}, {"chain": "base-mainnet"}, "duplicate"),
        (COIN | {"chain": "ethereum-mainnet"}, COIN | {"chain": "base-mainnet"}, "duplicate"),
        (COIN | {"chain": "polygon-mainnet"}, COIN | {"chain": "base-mainnet"}, "paid"),
    ],
)
def test_only_an_equal_payment_holds(scenario, first, second, expected):
    assert pay(scenario, "INV-42", **first) == "paid"
    assert pay(scenario, "inv-42", **second) == expected


def test_a_look_alike_is_held_without_a_dry_run(scenario):
    pay(scenario, "INV-42")
    scenario.forget()
    assert (pay(scenario, "inv-42"), scenario.requests) == ("duplicate", [])


def test_a_look_alike_that_is_paid_after_the_dry_run_still_holds(scenario):
    scenario.before_the_write(lambda: pay(scenario, "INV-42"))
    assert (pay(scenario, "inv-42"), scenario.paid) == ("duplicate", 1)


def test_a_failed_task_holds_nothing(scenario):
    scenario.pay_with(Fault.REVERT)
    assert pay(scenario, "INV-42") == "paid"


def test_a_preview_shows_the_hold_and_makes_none(scenario):
    pay(scenario, "INV-42")
    assert scenario.hub().simulate(invoice()).reason == "duplicate"
    assert scenario.hub().simulate(invoice(), allow_repeat=True).passed
    assert scenario.hub().show(TASK) is None
    assert scenario.hub().request_approval(invoice()).repeats_task_id == "INV-42"


def test_a_task_holds_its_equals_once_its_callers_deadline_has_passed(scenario):
    scenario.die_at("answered", deadline=60)
    assert pay(scenario, "while it may be alive") == "paid"
    scenario.advance(61)
    assert pay(scenario, "afterwards") == "duplicate"
    scenario.status()
    assert pay(scenario, "once that is settled") == "paid"


@pytest.mark.parametrize(("ending", "expected"), [("crash", 1), ("cancel", 1), (None, 2)])
def test_a_send_in_flight_holds_its_equals_only_if_its_caller_is_gone(ending, expected):
    scenario = Scenario(leases=True, send_time=20)
    process = scenario.process()
    call = scenario.start(process, process.core.transfer(invoice("refund-7")))
    scenario.run_to(call, "send")
    scenario.step(call)
    if ending == "crash":
        scenario.crash(process)
    elif ending == "cancel":
        scenario.cancel(call)
    else:
        process = scenario.process()
    scenario.finish(scenario.start(process, process.core.transfer(invoice("refund-8"))))
    scenario.wait(60)
    assert scenario.paid == expected


@pytest.mark.parametrize(("days", "expected"), [(29, "duplicate"), (31, "paid")])
def test_a_rejection_holds_equal_payments_for_thirty_days(scenario, days, expected):
    pay(scenario, "gift", limits=ASK)
    reject(scenario, "gift")
    scenario.advance(days * DAY)
    assert pay(scenario, "present") == expected


def test_a_rejected_duplicate_does_not_hold_the_next_real_payment(scenario):
    pay(scenario, "rent-1")
    pay(scenario, "RENT-1")
    reject(scenario, "RENT-1")
    assert pay(scenario, "rent-2") == "paid"
    assert pay(scenario, "RENT-1", allow_repeat=True) == "not_approved"


def test_a_request_shows_a_paid_look_alike_before_one_that_was_not_sent(scenario):
    pay(scenario, "INV-42", limits=ASK)
    assert pay(scenario, "inv-42") == pay(scenario, "invoice-42") == "duplicate"
    reject(scenario, "INV-42")
    approve(scenario, "inv-42")
    assert pay(scenario, "inv-42") == "paid"
    outcome = scenario.hub().transfer(invoice("inv-042"))
    assert outcome.related_task_id == "inv-42"
    assert "and is paid" in outcome.message


def test_every_approver_must_have_been_able_to_see_a_look_alike(scenario):
    pay(scenario, "INV-42", limits=attrs.evolve(ASK, approvals_needed=2))
    approve(scenario, "INV-42", by="Ada")
    pay(scenario, "inv-42", allow_repeat=True)
    scenario.advance(60)
    approve(scenario, "INV-42", by="Bob")
    assert pay(scenario, "INV-42") == "duplicate"
    approve(scenario, "INV-42", by="Ada")
    approve(scenario, "INV-42", by="Bob")
    assert pay(scenario, "INV-42") == "paid"


@pytest.mark.parametrize(("days", "expected"), [(29, "duplicate"), (31, "paid")])
def test_rejected_details_hold_equal_payments_after_a_correction(scenario, days, expected):
    for amount in (50, 40):
        pay(scenario, "gift", limits=ASK, amount=amount)
        reject(scenario, "gift")
    pay(scenario, "gift", amount=5)
    approve(scenario, "gift")
    assert pay(scenario, "gift", amount=5) == "paid"
    scenario.advance(days * DAY)
    assert [pay(scenario, f"present-{n}", amount=n) for n in (50, 40)] == [expected] * 2
    assert pay(scenario, "other", amount=30) == pay(scenario, "another", amount=5) == "paid"


def test_a_corrected_duplicate_does_not_hold_the_next_real_payment(scenario):
    pay(scenario, "rent-1")
    pay(scenario, "RENT-1")
    reject(scenario, "RENT-1")
    pay(scenario, "RENT-1", amount=5)
    assert pay(scenario, "rent-2") == "paid"


def test_a_held_repeat_does_not_hold_its_original(scenario):
    assert pay(scenario, "INV-42", limits=ASK) == "awaiting_approval"
    assert pay(scenario, "inv-42") == "duplicate"
    approve(scenario, "INV-42")
    assert (pay(scenario, "INV-42"), pay(scenario, "inv-42")) == ("paid", "duplicate")


def test_an_original_shows_its_repeat_once_that_is_approved(scenario):
    assert pay(scenario, "INV-42", limits=ASK) == "awaiting_approval"
    assert (pay(scenario, "inv-42"), shown(scenario, "INV-42")) == ("duplicate", None)
    approve(scenario, "inv-42")
    assert "'inv-42' is the same payment, and is approved" in shown(scenario, "INV-42")
    approve(scenario, "INV-42")
    assert (pay(scenario, "INV-42"), pay(scenario, "inv-42")) == ("paid", "paid")


@pytest.mark.parametrize("repeat", [f"{TASK} retry", "a fresh id"])
@pytest.mark.parametrize("attempt", [None, "reverted", "paid"])
def test_a_failed_original_is_held_once_its_repeat_is_approved(scenario, repeat, attempt):
    scenario.service.inject(Fault.REVERT, on="send")
    scenario.die_at("answered")
    scenario.advance(HOUR)
    assert pay(scenario, repeat) == "duplicate"
    assert scenario.status().reason == "reverted"
    approve(scenario, repeat)
    if attempt == "reverted":
        scenario.service.inject(Fault.REVERT, on="send")
    if attempt:
        assert pay(scenario, repeat) == attempt
    assert (pay(scenario, TASK), pay(scenario, repeat)) == ("duplicate", "paid")
    assert scenario.paid == 1
    assert repr(repeat) in shown(scenario, TASK)
    approve(scenario, TASK)
    assert (pay(scenario, TASK), scenario.paid) == ("paid", 2)


def test_an_approval_does_not_cover_a_look_alike_that_is_paid_after_it(scenario):
    pay(scenario, "INV-42", limits=ASK)
    approve(scenario, "INV-42")
    pay(scenario, "inv-42", allow_repeat=True)
    assert pay(scenario, "INV-42") == "duplicate"
    assert pay(scenario, "INV-42", allow_repeat=True) == "duplicate"  # Its amount needs a person.
    approve(scenario, "INV-42")
    assert pay(scenario, "INV-42") == "paid"


@pytest.mark.parametrize("is_submitted", [False, True])
@pytest.mark.parametrize("second", ["inv-42 again", "unlike"])
def test_a_repeat_shows_each_other_repeat_as_it_stands(scenario, second, is_submitted):
    pay(scenario, "INV-42")
    assert pay(scenario, "inv-42 retry") == "duplicate"
    assert pay(scenario, second, limits=Limits(duplicate_window=60)) == "duplicate"
    assert f"{second!r} is the same payment too, and is held" in shown(scenario, "inv-42 retry")
    approve(scenario, "inv-42 retry", pay=is_submitted)
    assert "'inv-42 retry' is the same payment too, and is approved" in shown(scenario, second)
    assert pay(scenario, "inv-42 retry") == "paid"
    scenario.advance(DAY)
    assert "'inv-42 retry' is the same payment too, and is paid" in shown(scenario, second)
    assert "'INV-42'" in shown(scenario, second)


def test_repeats_whose_approvers_were_shown_each_other_are_all_paid(scenario):
    ids = ["inv-42", "invoice-42"]
    assert [pay(scenario, each) for each in ("INV-42", *ids)] == ["paid", "duplicate", "duplicate"]
    for task_id in ids:
        approve(scenario, task_id)
    assert [pay(scenario, each) for each in ids[::-1]] == ["paid", "paid"]


def test_the_approval_of_a_repeat_does_not_cover_a_payment_that_nobody_was_shown(scenario):
    assert [pay(scenario, each) for each in ("INV-42", "inv-42")] == ["paid", "duplicate"]
    approve(scenario, "inv-42")
    assert pay(scenario, "invoice-42", allow_repeat=True) == "paid"
    scenario.advance(5)
    assert pay(scenario, "inv-42") == "duplicate"
    assert all(each in shown(scenario, "inv-42") for each in ("'INV-42'", "'invoice-42'"))
    approve(scenario, "inv-42")
    assert pay(scenario, "inv-42") == "paid"


def test_equal_invoices_that_are_approved_together_are_all_paid(scenario):
    limits, ids = attrs.evolve(ASK, duplicate_window=DAY), ["inv-1", "inv-2", "inv-3"]
    for task_id in ids:
        pay(scenario, task_id, limits=limits)
    for task_id in ids:
        approve(scenario, task_id)
    assert [pay(scenario, task_id, limits=limits) for task_id in ids[::-1]] == ["paid"] * 3


def test_allow_repeat_lifts_a_hold_but_not_a_limits_request(scenario):
    pay(scenario, "INV-42")
    assert pay(scenario, "inv-42") == pay(scenario, "Inv-42", limits=ASK) == "duplicate"
    assert pay(scenario, "inv-42", allow_repeat=True) == "paid"
    assert pay(scenario, "Inv-42", allow_repeat=True) == "duplicate"


def test_a_held_look_alike_can_be_given_its_right_amount(scenario):
    pay(scenario, "INV-42")
    assert (pay(scenario, "inv-42"), pay(scenario, "inv-42", amount=2)) == ("duplicate", "paid")


def ignore(scenario, **fields):
    """Makes the journal one that knows nothing of these fields of a command."""
    use = scenario.store.use
    scenario.store.use = lambda command, now=None: use(attrs.evolve(command, **fields), now)


def test_a_journal_that_only_lists_its_spending_still_keeps_a_window(scenario):
    ignore(scenario, searches=(), spending_queries=())
    limits = Limits(duplicate_window=600)
    assert [pay(scenario, name, limits=limits) for name in ("a", "b")] == ["paid", "duplicate"]


def test_a_journal_that_cannot_keep_a_window_says_so(scenario):
    ignore(scenario, searches=())
    with pytest.raises(JournalError, match="cannot keep a duplicate_window"):
        pay(scenario, "a", limits=Limits(duplicate_window=600, daily_budget={"USDC": 9}))
    assert pay(scenario, "a", limits=Limits(daily_budget={"USDC": 9})) == "paid"
