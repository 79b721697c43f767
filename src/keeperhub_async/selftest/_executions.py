"""The checks of dry runs, idempotency keys and execution records, which protect money.

Each check returns a sentence about what it saw, or raises ``CheckFailed`` or ``CouldNotRun``.
"""

from datetime import datetime, timedelta

from ._connection import objects_in
from ._probe import (
    CALL,
    TRANSFER,
    CheckFailed,
    CouldNotRun,
    Probe,
    date_of,
    execution_id_of,
    is_in_progress,
    require_answer,
)

# The SDK looks for a lost send's run from a minute before the send, by the Date header.
_CLOCK_TOLERANCE = timedelta(seconds=30)
_SHORTFALLS = ("insufficient_balance", "insufficient_token_balance")
_OTHER_SENDERS = "If another program was sending on this chain, run the self-test again without it."


def check_dry_run(probe: Probe) -> str:
    listing_error = _skip_earlier_runs(probe)
    before = _balance(probe)
    reply = probe.simulate(TRANSFER, probe.transfer_body("dry run"))
    if reply.field("executionId") is not None:
        raise CheckFailed("KeeperHub answered a dry run with an execution.")
    if reply.field("code") in _SHORTFALLS:
        probe.cannot_send = (
            f"The wallet has no {probe.plan.symbol} on {probe.plan.chain_name}. "
            '"keeperhub doctor" shows the address to fund.'
        )
        raise CouldNotRun(probe.cannot_send)
    if reply.status == 400:
        raise CouldNotRun(f"KeeperHub refused the dry run with {reply}.")
    verdict = [reply.field(name) for name in ("status", "success", "wouldRevert")]
    if reply.status != 200 or verdict != ["simulated", True, False]:
        raise CheckFailed(f"The dry run gave {reply}, without the fields of a passed simulation.")
    if listing_error:
        raise listing_error
    _expect_executions(probe, set(), "The dry run")
    after = _balance(probe)
    if before is None or after is None:
        raise CouldNotRun("The dry run made no execution, but the balance could not be read.")
    if after < before:
        raise CheckFailed(f"The balance fell during the dry run. {_OTHER_SENDERS}")
    # A list that shows no execution proves nothing, unless it does show a real transfer's.
    try:
        first = probe.first_payment()
    except (CheckFailed, CouldNotRun) as error:
        raise CouldNotRun(f"It needs a real transfer to test the list of runs. {error}") from None
    _expect_executions(probe, {first.execution_id}, "The dry run")
    probe.dry_runs_are_harmless = True
    return "The dry run made no execution, and the balance did not fall."


def check_replay(probe: Probe) -> str:
    listing_error = _skip_earlier_runs(probe)
    first = probe.first_payment()
    request = probe.send_request("first", TRANSFER, probe.transfer_body("first"))
    if execution_id_of(probe.send_until_answered(request)) != first.execution_id:
        raise CheckFailed("The same key and body started a second execution.")

    request = probe.send_request("simultaneous", TRANSFER, probe.transfer_body("simultaneous"))
    replies = probe.send(request, request)
    for reply in replies:
        require_answer(reply)
    replies = [probe.send_until_answered(request) if is_in_progress(r) else r for r in replies]
    # A failed execution releases its key, so only a completed one shows anything.
    ids = {probe.await_completion("simultaneous", reply).execution_id for reply in replies}
    if len(ids) > 1:
        raise CheckFailed("Two simultaneous sends with one key made two executions.")
    if listing_error:
        raise listing_error
    _expect_executions(probe, {first.execution_id, *ids}, "Sending two keys twice each")
    return "A repeated send, and two sends at once, each made one execution."


def check_conflict(probe: Probe) -> str:
    first = probe.first_payment()
    listing_error = _skip_earlier_runs(probe)
    request = probe.send_request("first", TRANSFER, probe.transfer_body("conflicting"))
    reply = probe.send_until_answered(request)
    if (reply.status, reply.field("code")) != (409, "idempotency_conflict"):
        raise CheckFailed(f"A used key with another amount gave {reply}, and not a conflict.")
    if reply.field("originalExecutionId") not in (None, first.execution_id):
        raise CheckFailed("The conflict names an execution that is not the key's own.")
    if listing_error:
        raise listing_error
    _expect_executions(probe, {first.execution_id}, "The conflicting send")
    return "A used key with another amount was refused, and made no execution."


def check_key_question(probe: Probe) -> str:
    first = probe.first_payment()
    listing_error = _skip_earlier_runs(probe)
    plan = probe.plan
    body = {"chainId": plan.chain_id, "recipientAddress": plan.recipient, "amount": "none"}
    reply = probe.send_until_answered(probe.send_request("first", TRANSFER, body))
    if (reply.status, reply.field("originalExecutionId")) != (409, first.execution_id):
        raise CheckFailed(f"Asking about a used key gave {reply}, and not its execution.")
    if call := probe.completed.get("call"):
        question = probe.send_request("call", CALL, {**(call.reply.request or {}), "value": "none"})
        if probe.send_until_answered(question).field("originalExecutionId") != call.execution_id:
            raise CheckFailed("Asking about a contract call's key did not name its execution.")
    # If the first question kept the key, the second would be answered with a conflict or a replay.
    for amount in ("none", "nothing"):
        request = probe.send_request("unused", TRANSFER, body | {"amount": amount})
        if (reply := probe.send_until_answered(request)).status != 400:
            raise CheckFailed(f"Asking about an unused key gave {reply}, and not a refusal.")
    if listing_error:
        raise listing_error
    _expect_executions(probe, {first.execution_id}, "Asking about a key")
    return "A used key named its execution, an unused one stayed free, and nothing was sent."


def check_cut_connection(probe: Probe) -> str:
    probe.first_payment()  # If ordinary sends are refused, there is no point in cutting one.
    request = probe.send_request("cut", TRANSFER, probe.transfer_body("cut"))
    probe.new_executions()  # This also opens a connection, so that the send leaves at once.
    (cut,) = probe.send(request, cut=True)
    if not cut.sent:
        raise CouldNotRun(f"The send never left this machine: {cut.failure}.")
    # If the cut send was lost or turned away, repeating it would be an ordinary first send.
    if not (started := probe.await_new_executions()):
        raise CouldNotRun("The send that was cut started no execution that the list of runs shows.")
    sent = probe.await_completion("cut", probe.send_until_answered(request))
    action = "A send that was cut and repeated"
    _fail_if_any(started - {sent.execution_id}, action)
    _expect_executions(probe, {sent.execution_id}, action)
    return "A send whose reply we dropped was recovered, with one execution."


def check_records(probe: Probe) -> str:
    execution_id, reply, status = probe.first_payment()
    tx_hash, receipts = status.field("transactionHash"), status.rows("receipts")
    verified = all(
        (r.get("verified"), r.get("receiptStatus")) == (True, "success") for r in receipts
    )
    if not (tx_hash and verified and tx_hash in [receipt.get("hash") for receipt in receipts]):
        raise CheckFailed("A completed execution has no verified receipt for its transaction.")

    earliest, answered, latest = probe.first_sent_after, date_of(reply), date_of(status)
    if not (earliest and answered and latest):
        raise CheckFailed("KeeperHub's replies have no Date header.")
    run = probe.runs().get(execution_id)
    if run is None:
        raise CheckFailed(f"Execution {execution_id} is missing from the list of runs.")
    hashes = [each.get("hash") for each in objects_in(run.get("transactionHashes"))]
    described = run.get("status"), run.get("directType"), tx_hash in hashes
    if described != ("success", "transfer", True):
        raise CheckFailed("The list of runs gives another status, type or hash than the status.")
    for name, text, end in [
        ("startedAt", run.get("startedAt"), answered),
        ("createdAt", status.field("createdAt"), answered),
        ("completedAt", status.field("completedAt"), latest),
    ]:
        moment = _parse_time(text)
        if not moment or not earliest - _CLOCK_TOLERANCE <= moment <= end + _CLOCK_TOLERANCE:
            raise CheckFailed(
                f"{name} is {str(text)[:40]!r}, but by the Date header it lies between "
                f"{earliest:%FT%TZ} and {end:%FT%TZ}."
            )
    return "The status has a verified receipt, and the run is listed at the right time."


def _skip_earlier_runs(probe: Probe) -> CouldNotRun | None:
    """Note the runs that exist already.

    An error is returned rather than raised, because the replies alone may show a failure.
    """
    try:
        probe.new_executions()
    except CouldNotRun as error:
        return error
    return None


def _expect_executions(probe: Probe, expected: set[str], action: str) -> None:
    """Require that the list of runs has these executions, and has gained no others."""
    _fail_if_any(probe.new_executions() - expected, action)
    if not expected <= probe.listed_runs:
        raise CouldNotRun("The list of runs lacks our executions, so they cannot be counted.")


def _fail_if_any(unexpected: set[str], action: str) -> None:
    if unexpected:
        names = ", ".join(repr(name[:40]) for name in sorted(unexpected)[:3])
        raise CheckFailed(f"{action} left an unexpected execution: {names}. {_OTHER_SENDERS}")


def _balance(probe: Probe) -> int | None:
    """Return the signing wallet's balance of the asset in base units, or None if it is unread."""
    try:
        chains = probe.get("/api/user/wallet/balances").rows("balances")
    except CouldNotRun:
        return None
    raw = None
    for chain in chains:
        if chain.get("chainId") == probe.plan.chain_id and not chain.get("error"):
            raw = None if probe.plan.token else chain.get("nativeBalanceRaw")
            for token in objects_in(chain.get("supportedTokens")):
                # KeeperHub shows a token that it failed to read as a bare "0".
                is_ours = str(token.get("tokenAddress")).lower() == probe.plan.token
                if is_ours and token.get("balance") != "0":
                    raw = token.get("balanceRaw")
    return int(raw) if isinstance(raw, str) and raw.isdecimal() else None


def _parse_time(text: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return moment if moment.tzinfo else None
