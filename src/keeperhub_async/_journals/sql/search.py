"""The queries that find and count tasks for people."""

import math
import re

from keeperhub_core._shared import TaskQuery

from ..base import Entry
from .tables import Execute


def newest(execute: Execute, scope: str, query: TaskQuery, limit: int) -> list[tuple[float, Entry]]:
    """Return the latest tasks that the query selects, each with its time."""
    where, values = _condition(scope, query)
    # The ids are chosen first, so that no document is read only to be sorted and dropped.
    sql = f"""SELECT page.at, page.task_id, state, document FROM (
        SELECT at, task_id FROM keeperhub_tasks WHERE {where} ORDER BY at DESC, task_id DESC LIMIT ?
        ) AS page JOIN keeperhub_tasks AS task ON scope = ? AND task.task_id = page.task_id
        ORDER BY page.at DESC, page.task_id DESC"""
    return [
        (at, Entry(task_id=task_id, state=state, document=document))
        for at, task_id, state, document in execute(sql, [*values, limit, scope])
    ]


def count(execute: Execute, scope: str, query: TaskQuery) -> dict[str, int]:
    """Return how many of the selected tasks are in each state."""
    where, values = _condition(scope, query)
    sql = f"SELECT state, count(*) FROM keeperhub_tasks WHERE {where} GROUP BY state"
    return dict(execute(sql, values))


def _condition(scope: str, query: TaskQuery) -> tuple[str, list[object]]:
    terms: list[tuple[str, *tuple[object, ...]]] = [("scope = ?", scope)]
    if query.state:
        terms.append(("state = ?", query.state))
    if query.chain_id:
        terms.append(("chain_id = ?", query.chain_id))
    if prefix := query.prefix:
        after_all = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        terms.append(("task_id >= ? AND task_id < ?", prefix, after_all))
    if query.since:
        terms.append(("at >= ?", query.since))
    if math.isfinite(query.before[0]):
        terms.append(("(at, task_id) < (?, ?)", *query.before))
    for word in query.words:
        literal = re.sub("([!%_])", r"!\1", word)
        terms.append(("search_text LIKE ? ESCAPE '!'", f"%{literal}%"))
    return " AND ".join(term[0] for term in terms), [each for term in terms for each in term[1:]]
