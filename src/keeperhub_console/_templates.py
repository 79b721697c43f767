"""Turns values into HTML. Whatever a template prints is escaped, and stays text."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from keeperhub_core import Chain, Spending
from keeperhub_core._shared import (
    checksum_address,
    counted,
    find_chain,
    format_amount,
    format_duration,
    is_testnet,
    readable,
    total,
)
from keeperhub_core.payouts._shared import batch_of, describe_lines

STATES = {
    "held": "Held",
    "queued": "Queued",
    "unresolved": "Unknown",
    "paid": "Paid",
    "failed": "Not paid",
}
"""Each state of a task, in the words of the pages."""


def render(template: str, status: int = 200, **values: Any) -> Response:
    page = _environment.get_template(template).render(values)
    return HTMLResponse(page, status)


def link(path: str, **query: object) -> str:
    """Return a path with those of the query's values that are set."""
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def totals(items: Iterable[tuple[Chain, Spending | None]]) -> list[tuple[Decimal, str, Chain]]:
    """Add up each asset on each chain, so that play money is never added to real money."""
    amounts = defaultdict(list)
    for chain, spending in items:
        if spending:
            amounts[spending.asset, chain].append(spending.amount)
    return [(total(each), asset, chain) for (asset, chain), each in amounts.items()]


def _amount(amount: Decimal) -> str:
    """Write every digit, with thousands apart, and cents in full."""
    whole, _, decimals = format_amount(amount).partition(".")
    return f"{int(whole):,}" + (f".{decimals:0<2}" if decimals else "")


def _chain(chain_id: int) -> Chain:
    return find_chain(str(chain_id)) or Chain(id=chain_id, name=f"chain {chain_id}")


def _show_hidden_characters(value: object) -> object:
    """A character that reverses the text after it could make one payee read as another."""
    return readable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("keeperhub_console"),
    autoescape=True,
    finalize=_show_hidden_characters,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {"link": link, "STATES": STATES}
_environment.tests |= {"testnet": is_testnet}
_environment.filters |= {
    "amount": _amount,
    "batch": batch_of,
    "chain": _chain,
    "checksum": checksum_address,
    "counted": counted,
    "duration": format_duration,
    "lines": describe_lines,
    "time": lambda at: f"{at.day} {at:%b %Y, %H:%M} UTC",
    "total": total,
}
