"""Finds damage by comparing what is stored beside each document with the document itself."""

from keeperhub_core import JournalError
from keeperhub_core.formatting import quote_value
from keeperhub_core.machine import read_row

from .tables import SUMMARY, Execute, read_owners, summary_columns

_PAGE_SIZE = 500

Position = tuple[str, str]
"""A scope and a task id."""


def check_tasks(execute: Execute, after: Position) -> tuple[list[str], Position | None]:
    """Check one page of tasks. Return its problems, and its last position unless it is empty."""
    sql = f"""SELECT scope, document, {SUMMARY} FROM keeperhub_tasks
        WHERE (scope, task_id) > (?, ?) ORDER BY scope, task_id LIMIT {_PAGE_SIZE}"""
    problems, last = [], None
    for scope, document, *columns in execute(sql, after):
        last = (scope, columns[0])
        if problem := _check_task(execute, scope, document, tuple(columns)):
            problems.append(f"Task {quote_value(columns[0])} of {quote_value(scope)}: {problem}")
    return problems, last


def check_executions(execute: Execute) -> list[str]:
    """Return a problem for each execution whose task is missing."""
    sql = f"""SELECT execution_id, task_id FROM keeperhub_executions AS execution WHERE NOT EXISTS (
        SELECT 1 FROM keeperhub_tasks WHERE scope = execution.scope AND task_id = execution.task_id)
        LIMIT {_PAGE_SIZE}"""
    return [
        f"Execution {quote_value(execution_id)} belongs to task {quote_value(task_id)}, which is "
        "missing. Do not pay that task; restore the journal from a backup."
        for execution_id, task_id in execute(sql, ())
    ]


def _check_task(
    execute: Execute, scope: str, document: str, columns: tuple[object, ...]
) -> str | None:
    try:
        row = read_row(document)
    except JournalError as error:
        return str(error)
    triples = zip(SUMMARY.split(", "), columns, summary_columns(row.summary), strict=True)
    wrong = [name for name, stored, expected in triples if stored != expected]
    if set(row.execution_ids) - read_owners(execute, scope, row.execution_ids).keys():
        wrong.append("executions")
    if wrong:
        return (
            f"Its row and its document differ in {', '.join(wrong)}; "
            "restore the journal from a backup."
        )
    return None
