"""Checks an operation's recipient before a dry run, which passes for any address."""

from .._runtime.commands import Flow
from .._runtime.context import CallContext
from .._values.operations import AnyOperation
from .._values.reasons import Problem, Reason
from .._values.recipients import recipient_problem, token_contract_problem
from .._values.time import HOUR, elapsed
from .._wire.account import TOKENS_PATH, read_token_addresses
from .._wire.request_errors import RequestError

_LIST_LIFETIME = HOUR


def check_recipient(
    context: CallContext, operation: AnyOperation, recipient: str, token: str
) -> Flow[Problem | None]:
    """Refuse a burn address, and the contract of any token that we or KeeperHub know."""
    # An operation that comes from the journal has not been through its constructor's check.
    problem = recipient_problem(recipient, token, operation.chain, operation.allow_burn)
    if not problem:
        listed = yield from _listed_tokens(context)
        if isinstance(listed, Problem):
            return listed
        if recipient not in listed:
            return None
        problem = token_contract_problem(recipient, "the contract of a token that KeeperHub lists")
    return Problem(Reason.INVALID_INPUT, f"The recipient {problem}.")


def _listed_tokens(context: CallContext) -> Flow[frozenset[str] | Problem]:
    """Return the addresses of KeeperHub's tokens, on every chain. An outage is waited out."""
    client = context.client
    while not client.tokens_read_at or elapsed(client.tokens_read_at, context.now) > _LIST_LIFETIME:
        result = read_token_addresses((yield from context.request(TOKENS_PATH)))
        if not isinstance(result, RequestError):
            client.listed_tokens, client.tokens_read_at = result, context.now
            break
        cause = result.problem
        # "No answer" is the reason for a lost send. A lost read moved nothing.
        reason = Reason.UNAVAILABLE if cause.reason == Reason.NO_ANSWER else cause.reason
        message = f"{cause.message} Its list of tokens is needed to check the recipient."
        context.last_problem = Problem(reason, message, cause.detail, cause.request_id)
        if not result.retryable:
            return context.last_problem
        yield context.notify("setback", message)
        yield from context.back_off(result.retry_after)
    return client.listed_tokens
