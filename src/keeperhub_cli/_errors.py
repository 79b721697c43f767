"""Reports an error that ends a command, and says what to do next."""

import re
import traceback
from typing import Any

import attrs
import click

from keeperhub_core import (
    ApprovalRefused,
    ConfigurationError,
    InvalidCall,
    InvalidTransfer,
    JournalError,
    KeeperHubError,
    LookupFailed,
    ResolutionRefused,
    TaskConflict,
)
from keeperhub_core._shared import counted, hide_secrets
from keeperhub_core.payouts import InvalidPayouts, PayoutRefused

from ._invocation import Invocation
from ._outcomes import Exit, show_commands, with_flags

_KINDS = {
    InvalidCall: "invalid_call",
    InvalidTransfer: "invalid_transfer",
    InvalidPayouts: "invalid_payouts",
    ConfigurationError: "configuration",
    TaskConflict: "task_conflict",
    JournalError: "journal",
    ResolutionRefused: "resolution_refused",
    ApprovalRefused: "approval_refused",
    LookupFailed: "lookup_failed",
}
_NEXT_STEPS = {
    "task_conflict": (
        "To see the task ids that are in use:",
        "list",
    ),
    "not_found": ("To see the tasks that this journal holds:", "list"),
    "approval_refused": ("To see the requests that are waiting:", "approvals"),
    "lookup_failed": ("Try again, or check the set-up:", "doctor"),
}
_CLOSING_ADVICE = {
    **dict.fromkeys(("configuration", "invalid_call"), "Correct that, and run the command again."),
    "journal": "Check --journal and KEEPERHUB_JOURNAL, and run the command again.",
}
# The library's messages name its arguments. These patterns replace them with the matching flags.
_FLAGS = {
    r"^task_id:": "--task-id:",
    r"^recipient:": "--to:",
    r"^(chain|amount|token|batch|contract|function|abi|value):": r"--\1:",
    r"^(deadline|confirmations|namespace|journal) ": r"--\1 ",
    r"^give (by|note) ": r"give --\1 ",
    r"^since must not be later than until": "--since must not be later than --until",
    r"^ruled_out ": "--ruled-out ",
    r"^base_url ": "--base-url (or KEEPERHUB_BASE_URL) ",
    r"^paying_accounts:": "--paying-account:",
    r"(?<=and )require_chain|^require_chain": "--require-chain",
    r"(?<= )rpc_urls(?= )": "--rpc-url",
    r", or pass api_key\.": '. To try without an account, run "keeperhub sandbox".',
}


class Refusal(KeeperHubError):
    """A command refuses to act.

    With ``--json``, ``more`` is printed beside the error. Any ``next_commands`` in it are also
    printed after the message.
    """

    def __init__(self, kind: str, message: str, **more: Any) -> None:
        super().__init__(message)
        self.kind = kind
        self.more = more


def confirm(invocation: Invocation, question: str, **more: object) -> None:
    """Ask a yes-or-no question, and raise ``Refusal`` unless a person answers yes."""
    if not invocation.terminal.can_ask:
        why = "there is no terminal to confirm at. To go ahead without being asked, add --yes."
    elif invocation.terminal.ask(f"{question} [y/N]").lower() not in ("y", "yes"):
        why = "you did not confirm."
    else:
        return
    raise Refusal("not_confirmed", f"Nothing was sent: {why}", **more)


def explain(invocation: Invocation, error: BaseException) -> tuple[str, str]:
    """Return an error's kind and message, with secrets hidden. For a bug, print its traceback."""
    if isinstance(error, KeyboardInterrupt):
        if invocation.terminal.err.is_terminal:
            invocation.terminal.err.line()  # End the line on which the terminal echoed ^C.
        return "interrupted", "The command was interrupted."
    if isinstance(error, BrokenPipeError):  # Only click's own output, such as --help, raises it.
        return "interrupted", "The output was closed."
    if isinstance(error, click.ClickException):
        return "usage", hide_secrets(error.format_message(), urls=True)
    if isinstance(error, KeeperHubError):
        message = with_flags(hide_secrets(str(error), urls=False))
        if isinstance(error, ConfigurationError | InvalidTransfer):
            for pattern, flag in _FLAGS.items():
                message = re.sub(pattern, flag, message)
        kinds = (kind for cls, kind in _KINDS.items() if isinstance(error, cls))
        return (
            error.kind if isinstance(error, Refusal | PayoutRefused) else next(kinds, "error")
        ), message
    for line in "".join(traceback.format_exception(error)).splitlines():
        invocation.terminal.err.line(hide_secrets(line, urls=True))
    return "crashed", f"The command crashed ({type(error).__name__}). Please report this bug."


def report_error(invocation: Invocation, error: BaseException) -> Exit:
    terminal, page = invocation.terminal, invocation.terminal.err
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        page.write(error.format_message() + "\n")
        return Exit.USAGE
    kind, message = explain(invocation, error)
    fields: dict[str, Any] = {"kind": kind, "message": message}
    if isinstance(error, InvalidPayouts):
        fields["problems"] = [attrs.asdict(problem) for problem in error.problems]
        count = counted(len(error.problems), "problem")
        fields["message"] = message = (
            f"Nothing was sent: the file has {count}. Fix it, then run this again."
        )
        for problem in error.problems:
            page.prose(str(problem), label="- ")
    elif isinstance(error, InvalidTransfer):
        fields["field"] = error.field
    page.prose(message, "bad", label="" if kind == "not_confirmed" else "Error: ", hang=False)
    if isinstance(error, click.UsageError) and error.ctx:
        page.line(f"Try: {error.ctx.command_path} --help")
    elif kind in _NEXT_STEPS and not invocation.recovery_command:
        advice, command = _NEXT_STEPS[kind]
        page.prose(advice)
        page.line(f"  {invocation.command(command, online=False)}", "strong")
    elif kind in _CLOSING_ADVICE and not invocation.recovery_command:
        page.prose(_CLOSING_ADVICE[kind])

    more: dict[str, Any] = error.more if isinstance(error, Refusal | PayoutRefused) else {}
    if "next_commands" in more:
        show_commands(invocation, page, more["next_commands"])
    if invocation.recovery_command:
        page.prose("Money may have moved. This command continues the work, and cannot pay twice:")
        show_commands(invocation, page, [invocation.recovery_command])
        more = {"next_commands": [invocation.recovery_command]}
    terminal.document({"error": fields, **more})
    sent_nothing = isinstance(error, click.ClickException | KeeperHubError)
    return Exit.USAGE if sent_nothing and not invocation.recovery_command else Exit.UNKNOWN
