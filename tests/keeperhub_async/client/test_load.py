"""Many calls at once on a real client: the journal's queue, the limit, and leases."""

import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from keeperhub_async import AsyncKeeperHub, MemoryJournal
from keeperhub_async._client.journal_gate import PLACES
from keeperhub_core import ClientBusy, JournalTimeout, Policy, Succeeded
from keeperhub_core._runtime import turns
from tests.keeperhub_async.transports.peers import PATIENCE
from tests.load import small_invoice, tally
from tests.support import sends

pytestmark = [pytest.mark.sockets, pytest.mark.slow]


class LockedJournal(MemoryJournal):
    blocks = True

    def use(self, scope, command):
        time.sleep(command.timeout)
        raise JournalTimeout("It is locked.")


async def burst(sandbox, count, deadline=PATIENCE, **settings):
    """Return the result of each call, in the order that the calls were made."""
    results = []

    async def pay():
        results.append(None)
        n = len(results) - 1
        try:
            results[n] = await hub.transfer(small_invoice(f"t-{n}"), deadline=deadline)
        except ClientBusy as error:
            results[n] = error

    async with (
        AsyncKeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, **settings) as hub,
        anyio.create_task_group() as tasks,
    ):
        for _ in range(count):
            tasks.start_soon(pay)
    return results


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{"rate_limit": 15}])
async def test_a_burst_on_sqlite_pays_the_first_calls_and_fails_the_rest(sandbox, monkeypatch):
    monkeypatch.setattr(turns, "_MAX_WAIT_FOR_OLDER_CALLS", PATIENCE)  # The disk may be slow.
    outcomes = await burst(sandbox, 200)
    assert [each.outcome for each in outcomes] == ["succeeded"] * 5 + ["failed"] * 195
    assert tally(outcomes[5:]) == {"rate_limited": 195}


@pytest.mark.anyio
async def test_a_locked_journal_is_blamed_even_by_the_calls_that_never_reached_it(sandbox):
    outcomes = await burst(sandbox, 20, deadline=0.3, journal=LockedJournal())
    assert tally(outcomes) == {"journal_unavailable": 20}


@pytest.mark.anyio
async def test_calls_beyond_the_limit_are_refused_with_no_verdict(sandbox):
    results = await burst(sandbox, 20, policy=Policy(max_waiting=2))
    refused = results[PLACES + 2 :]
    assert {type(each) for each in refused} == {ClientBusy}
    assert "Policy.max_waiting" in str(refused[0])
    assert len(sandbox.payments) == sum(isinstance(each, Succeeded) for each in results) >= 2


@pytest.mark.parametrize("options", [{"send_time": turns.LEASE_SECONDS + 1}])
def test_a_send_that_outlasts_its_lease_keeps_the_turn(connect, sandbox):
    hubs = [connect(), connect()]
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(lambda n: hubs[n].transfer(small_invoice(f"t-{n}")), range(2))
        assert tally(outcomes) == {"succeeded": 2}
    first, second = sends(sandbox)
    assert second.at - first.at >= turns.LEASE_SECONDS + 1
