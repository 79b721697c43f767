"""A signal handler, or Ctrl-C, can run at any point of a transaction."""

import contextlib
import random
import signal

import pytest

from tests.keeperhub_async.journals.support import count_up, finish, forked, row, use


def test_a_signal_handler_can_close_the_journal_during_a_change(journal):
    def change(_):
        signal.raise_signal(signal.SIGTERM)
        return row("a", "stored")

    def child():
        signal.signal(signal.SIGTERM, lambda *_: journal.close())
        assert use(journal, "a", change).document == "stored"
        assert use(journal, "a").document == "stored"

    finish(forked(child))


@pytest.mark.parametrize("connect", ["sqlite"], indirect=True)
def test_a_close_during_a_change_takes_effect_when_it_ends(journal, tmp_path):
    use(journal, "a", lambda _: journal.close() or row("a"))
    assert [path.name for path in tmp_path.iterdir()] == ["journal.db"]


@pytest.mark.slow
def test_ctrl_c_never_leaves_a_lock_held(journal, connect):
    # An interruption of a database usually costs a new connection.
    rounds = {"MemoryJournal": 10_000, "SQLiteJournal": 3_000}.get(type(journal).__name__, 150)

    def child():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        chance = random.Random(1)
        for _ in range(rounds):
            use(journal, "count", lambda _: None, timeout=5)
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 3e-4))
                while True:
                    use(journal, "count", lambda _: None, timeout=5)
        count_up(connect(), timeout=5)

    finish(forked(child), timeout=90)
    assert use(journal, "a", lambda _: row("a", "free")).document == "free"
