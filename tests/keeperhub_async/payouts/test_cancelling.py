"""A run that is under way does not undo a cancellation, but a later run asks again."""

from tests.keeperhub_async.payouts.support import A, prepare

ROWS = [f"inv-{number},{A},{number}" for number in range(1, 9)]


def test_a_row_that_is_cancelled_during_a_run_is_not_paid_by_that_run(hub, sandbox):
    last = prepare(hub, *ROWS).submit()[-1].task_id

    def cancel_once(outcome):
        if hub.show(last).state == "queued":
            hub.cancel(last)

    results = prepare(hub, *ROWS).run(on_outcome=cancel_once)
    assert sorted(payment.amount for payment in sandbox.payments) == [1, 2, 3, 4, 5, 6, 7]
    assert results[-1].outcome.reason == "cancelled"

    prepare(hub, *ROWS).run()
    assert sandbox.payments[-1].amount == 8
