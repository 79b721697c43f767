"""A record as the journal stores it: one JSON document, whose format later releases must read."""

import functools
import json
from decimal import Decimal
from typing import Any

import attrs
import cattrs

from .._runtime.journal import Row, Summary
from .._values.amounts import format_amount
from .._values.chains import Chain
from .._values.errors import JournalError, KeeperHubError
from .._values.outcomes import HistoryEntry, Task
from .._values.time import as_datetime
from .._values.transfer import Transfer
from .record import Record

FORMAT = 1

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_converter = cattrs.Converter(omit_if_default=True, detailed_validation=False)
_converter.register_unstructure_hook(Decimal, format_amount)
_converter.register_structure_hook(Decimal, lambda text, _: Decimal(text))
# Whole, so that a changed default cannot change what a stored chain means.
_converter.register_unstructure_hook(Chain, functools.lru_cache(attrs.asdict))


def _stored_transfer(fields: dict[str, Any], _: object) -> Transfer:
    # Not validated again: a rule that a later release adds must not lock a task out.
    transfer = Transfer.__new__(Transfer)
    transfer.__attrs_init__(
        **{**fields, "chain": Chain(**fields["chain"]), "amount": Decimal(fields["amount"])}
    )
    return transfer


_converter.register_structure_hook(Transfer, _stored_transfer)


def encode(record: Record) -> Row:
    transfer = record.transfer
    summary = Summary(
        task_id=transfer.task_id,
        state=record.state,
        at=record.payment.at if record.payment else record.history[-1].at,
        chain_id=transfer.chain.id,
        recipient=transfer.recipient,
        token=transfer.token,
        asset=transfer.asset,
        amount=transfer.amount,
    )
    fields = {"format": FORMAT, **_converter.unstructure(record)}
    return Row(
        summary=summary,
        document=_to_json(fields),
        execution_ids=tuple(execution.seen.id for execution in record.executions),
    )


def decode(document: str) -> Record:
    try:
        fields = json.loads(document)
        if fields["format"] <= FORMAT:
            record = _converter.structure(fields, Record)
            # Without this, a record that lost its facts would read as a task never sent.
            if not record.history or not (record.state != "failed" or record.failure):
                raise ValueError("it holds no state")
            return record
    except (ValueError, LookupError, TypeError, ArithmeticError, KeeperHubError) as error:
        raise JournalError(
            f"A task in the journal is corrupt ({error!r}); restore the journal from a backup."
        ) from error
    raise JournalError("A newer keeperhub-sdk wrote this task; upgrade to read it.")


def read_task(document: str) -> Task:
    """The public view of a stored document."""
    return task_of(decode(document))


def task_of(record: Record) -> Task:
    history = tuple(
        HistoryEntry(
            at=as_datetime(entry.at),
            kind=entry.kind,
            message=entry.message,
            execution_id=entry.execution_id,
        )
        for entry in record.history
    )
    return Task(
        task_id=record.transfer.task_id,
        transfer=record.transfer,
        state=record.state,
        wallet=record.wallet,
        execution_ids=tuple(execution.seen.id for execution in record.executions),
        updated_at=history[-1].at,
        history=history,
    )
