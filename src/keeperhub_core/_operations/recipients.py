"""Checks an operation's recipient before a dry run, which passes for any address."""

from .._values.operations import AnyOperation
from .._values.reasons import Problem, Reason
from .._values.recipients import recipient_problem, token_contract_problem
from .base import Lookup, Service


def check_recipient(
    service: Service, operation: AnyOperation, recipient: str, token: str
) -> Lookup[Problem | None]:
    """Refuse a burn address, and the contract of any token that we or KeeperHub know."""
    # An operation that comes from the journal has not been through its constructor's check.
    problem = recipient_problem(recipient, token, operation.chain, operation.allow_burn)
    if not problem:
        listed = yield from service.listed_tokens()
        if isinstance(listed, Problem):
            return listed
        if recipient not in listed:
            return None
        problem = token_contract_problem(recipient, "the contract of a token that KeeperHub lists")
    return Problem(Reason.INVALID_INPUT, f"The recipient {problem}.")
