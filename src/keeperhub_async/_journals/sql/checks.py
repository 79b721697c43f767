"""Finds damage by comparing what is stored beside each document with the document itself."""

from collections.abc import Iterator

from keeperhub_core import JournalError
from keeperhub_core._shared import quote_value, read_row

from . import totals
from .tables import Columns, Execute, all_tasks, columns_of, read_owners


def find_problems(execute: Execute) -> Iterator[str]:
    """Yield a sentence for each problem in the tasks, their executions and the running totals."""
    for scope, document, columns in all_tasks(execute):
        if problem := _check_task(execute, scope, document, columns):
            yield f"Task {quote_value(columns['task_id'])} of {quote_value(scope)}: {problem}"
    sql = """SELECT execution_id, task_id FROM keeperhub_executions AS execution WHERE NOT EXISTS (
        SELECT 1 FROM keeperhub_tasks
        WHERE scope = execution.scope AND task_id = execution.task_id)"""
    for execution_id, task_id in execute(sql, ()):
        yield (
            f"Execution {quote_value(execution_id)} belongs to task {quote_value(task_id)}, which "
            "is missing. Do not pay that task; restore the journal from a backup."
        )
    if not totals.are_correct(execute):
        yield (
            "The running totals that budgets use differ from the tasks. "
            "JournalClient.rebuild_totals() counts them again."
        )


def _check_task(execute: Execute, scope: str, document: str, columns: Columns) -> str | None:
    try:
        row = read_row(document)
    except JournalError as error:
        return str(error)
    wrong = [name for name, value in columns_of(row.summary).items() if columns[name] != value]
    if set(row.execution_ids) - read_owners(execute, scope, row.execution_ids).keys():
        wrong.append("executions")
    if wrong:
        return (
            f"Its row and its document differ in {', '.join(wrong)}; "
            "restore the journal from a backup."
        )
    return None
