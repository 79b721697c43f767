"""The ``call`` and ``read`` commands."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from keeperhub_core import ContractCall, ContractFunction, InvalidCall, ReadFailed
from keeperhub_core._shared import counted, format_amount, parse_argument, read_abi_file

from ._invocation import (
    Invocation,
    client_options,
    connection_options,
    limits_option,
    wait_for_approval_option,
)
from ._outcomes import Exit
from ._queue import queue_option, refuse_with_queue, submit_operation
from ._transfer import (
    allow_burn_option,
    allow_repeat_option,
    label_words,
    memo_option,
    payee_option,
    run_operation,
)

F = TypeVar("F", bound=Callable[..., Any])

_ARGUMENTS_HELP = """\
Give one ARGUMENT for each parameter. Write integers in digits and in the contract's own units,
booleans as true or false, bytes as 0x hex, arrays as '[1,2]' and tuples as '(1,2)', or either as
JSON. Put -- before the arguments if one starts with a minus sign."""


def _function_options(command: F) -> F:
    """Add the options and arguments that name a contract's function and what to pass to it."""
    options = (
        click.option(
            "--chain",
            required=True,
            metavar="CHAIN",
            help="A chain id, or a name such as base-sepolia.",
        ),
        click.option("--contract", required=True, metavar="ADDRESS", help="An address, or USDC."),
        click.option(
            "--function",
            required=True,
            metavar="SIGNATURE",
            help="A signature, or a name in --abi.",
        ),
        click.option(
            "--abi",
            type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
            help="A JSON ABI, build artifact or explorer's reply.",
        ),
        click.argument("arguments", nargs=-1),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command(epilog=_ARGUMENTS_HELP)
@click.option(
    "--task-id", required=True, metavar="ID", help="A name for this call. It is made only once."
)
@_function_options
@click.option("--value", default="0", metavar="N", help="Native coin to send, in whole units.")
@payee_option
@memo_option
@allow_burn_option
@allow_repeat_option
@click.option("--dry-run", is_flag=True, help="Simulate it, and send nothing.")
@queue_option
@limits_option
@wait_for_approval_option
@client_options
@click.pass_obj
def call(
    invocation: Invocation,
    task_id: str,
    chain: str,
    contract: str,
    function: str,
    abi: Path | None,
    arguments: tuple[str, ...],
    value: str,
    payee: str | None,
    memo: str | None,
    allow_burn: bool,
    allow_repeat: bool,
    dry_run: bool,
    queue: bool,
    wait_for_approval: bool,
) -> Exit:
    """Call a contract's function once, and report the outcome.

    Running it again with the same task id is always safe: it finishes or reports the same call,
    and never makes a second.
    """
    described = _describe(function, abi)
    work = ContractCall(
        task_id=task_id,
        chain=chain,
        contract=contract,
        function=described,
        args=_parse_arguments(described, arguments),
        value=value,
        allow_burn=allow_burn,
        payee=payee,
        memo=memo,
    )
    if queue:
        refuse_with_queue(dry_run=dry_run, wait_for_approval=wait_for_approval)
        return submit_operation(invocation, work, allow_repeat)
    words = [
        *("call", "--task-id", work.task_id, "--chain", work.chain.name),
        *("--contract", work.contract, "--function", function),
        *(("--abi", str(abi)) if abi else ()),
        *(("--value", format_amount(work.value)) if work.value else ()),
        *(("--allow-burn",) if allow_burn else ()),
        *(("--allow-repeat",) if allow_repeat else ()),
        *label_words(work),
    ]
    again = invocation.command(*words, about=arguments)
    return run_operation(
        invocation, work, again, dry_run=dry_run, wait=wait_for_approval, allow_repeat=allow_repeat
    )


@click.command(epilog=_ARGUMENTS_HELP)
@_function_options
@connection_options
@click.pass_obj
def read(
    invocation: Invocation,
    chain: str,
    contract: str,
    function: str,
    abi: Path | None,
    arguments: tuple[str, ...],
) -> Exit:
    """Read what a contract's function returns. It never sends.

    The signature must declare its outputs, as in "balanceOf(address) returns (uint256)". If the
    contract reverts or cannot be read, the exit code is 1.
    """
    terminal, described = invocation.terminal, _describe(function, abi)
    args = _parse_arguments(described, arguments)
    try:
        with invocation.hub() as hub:
            result = hub.read(chain=chain, contract=contract, function=described, args=args)
    except ReadFailed as error:
        terminal.err.prose(str(error), "bad", label="Error: ", hang=False)
        terminal.err.prose("Check --contract, --function and the arguments, and try again.")
        fields = {"kind": "read_failed", "message": error.args[0], "reason": error.reason}
        terminal.document({"error": fields | {"detail": error.detail}})
        return Exit.FAILED
    shown = described.result_to_json(result)
    terminal.out.line(shown if isinstance(shown, str) else json.dumps(shown))
    terminal.document({"result": shown})
    return Exit.SUCCEEDED


def _describe(function: str, abi: Path | None) -> ContractFunction:
    return ContractFunction(function, read_abi_file(abi) if abi else None)


def _parse_arguments(function: ContractFunction, words: Sequence[str]) -> list[Any]:
    if len(words) != len(function.inputs):
        expected = counted(len(function.inputs), "argument")
        raise InvalidCall("args", f"{function} takes {expected}, not {len(words)}")
    return [
        parse_argument(parameter, word, f"argument {position}")
        for position, (parameter, word) in enumerate(zip(function.inputs, words, strict=True), 1)
    ]
