"""What is left of each budget, spending by day, and the pause switch."""

from starlette.responses import Response

from ._visit import Visit


def show(visit: Visit) -> Response:
    journal = visit.journal
    return visit.render(
        "budgets.html", budgets=journal.budgets(), spending=journal.spending_by_day()
    )


def pause(visit: Visit) -> Response:
    # The person signed in through this journal, so it is not a mistyped one, even if it is empty.
    visit.journal.pause(note=visit.field("note") or None, by=visit.person, allow_empty=True)
    return visit.redirect("/budgets", "You paused sending.")


def unpause(visit: Visit) -> Response:
    visit.journal.unpause()
    return visit.redirect("/budgets", "You lifted the pause.")
