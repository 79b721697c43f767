"""Turns a file's rows into transfers, gathering every problem on the way."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from .._values.addresses import is_address, parse_address
from .._values.chains import Chain
from .._values.errors import InvalidTransfer
from .._values.transfer import Transfer
from ._assets import Asset, asset_named, check_chain, check_unit, row_asset
from ._columns import IGNORE_IT, Role
from ._layout import Layout, read_layout
from ._numbers import decimal_mark, read_amount
from ._problems import InvalidPayouts, Problem, Refused
from ._task_ids import Scheme, fold_reference, task_prefix
from ._text import MAX_ROWS, Record, decode, too_many_rows
from ._words import is_unit, words_of

_TOTAL = re.compile(r"(grand |sub-?)?totals?\b|(sum|summe|gesamt)\b", re.IGNORECASE)
_MAX_TITLE = 1000


@attrs.frozen(kw_only=True)
class PayoutRow:
    line: int
    reference: str | None
    """As the file has it. The task id holds its folded form."""
    transfer: Transfer


@attrs.frozen(kw_only=True)
class PayoutFile:
    scheme: Scheme
    """What the task ids are made of. A batch that changed it would pay everyone again."""
    rows: tuple[PayoutRow, ...]


def read_payouts(data: bytes, *, batch: str, chain: Chain, token: str | None) -> PayoutFile:
    """Every payment in a file, in order, or ``InvalidPayouts`` with every problem.

    A bad ``batch`` raises ``ConfigurationError``, and a bad ``token`` raises ``InvalidTransfer``.
    """
    by_recipient = task_prefix(batch, chain, "recipient")
    given = None if token is None else asset_named(token, chain)
    problems: list[Problem] = []
    layout = read_layout(decode(data), problems)
    if len(layout.rows) > MAX_ROWS:
        raise too_many_rows()
    scheme: Scheme = "reference" if Role.REFERENCE in layout.columns.index else "recipient"
    prefix = by_recipient if scheme == "recipient" else task_prefix(batch, chain, scheme)
    rows = _Reader(layout, prefix, chain, given, problems).read()
    if not rows and not problems:
        problems.append(
            Problem(
                cause="the file holds no payments",
                cure="give an address and an amount on each line",
            )
        )
    if problems:
        raise InvalidPayouts(*problems)
    return PayoutFile(scheme=scheme, rows=rows)


@attrs.define
class _Reader:
    layout: Layout
    prefix: str
    chain: Chain
    given: Asset | None
    problems: list[Problem]
    first_lines: dict[str, int] = attrs.Factory(dict)
    assets: dict[str, Asset] = attrs.Factory(dict)

    def read(self) -> tuple[PayoutRow, ...]:
        rows = self.layout.rows
        if rows and not self.names_assets:
            self.problems.append(
                Problem(
                    cause="nothing says which token to pay",
                    cure="pass --token, or add a 'token' column",
                )
            )
        mark = decimal_mark(self.cell(row, Role.AMOUNT) for row in rows)
        payouts = tuple(payout for row in rows if (payout := self.payout(row, mark)))
        self.check_heading()
        return payouts

    @property
    def names_assets(self) -> bool:
        return bool(self.given) or self.has(Role.TOKEN) or self.has(Role.TOKEN_TYPE)

    def has(self, role: Role) -> bool:
        return role in self.layout.columns.index

    def cell(self, row: Record, role: Role) -> str:
        return row.cell(self.layout.columns.index.get(role))

    @contextmanager
    def checking(self, row: Record, value: str) -> Iterator[str]:
        """Records a refusal and carries on, so that one report holds every problem."""
        try:
            yield value
        except Refused as refused:
            self.problems.append(refused.at(row.line, value))
        except InvalidTransfer as error:
            cause, _, cure = str(error).rpartition("; ")
            self.problems.append(Problem(line=row.line, value=value, cause=cause, cure=cure))

    def payout(self, row: Record, mark: str | None) -> PayoutRow | None:
        if self.is_total(row):
            refused = Refused("this looks like a totals row", "delete it")
            self.problems.append(refused.at(row.line, str(row)))
            return None
        recipient = amount = None
        with self.checking(row, self.cell(row, Role.RECIPIENT)) as cell:
            if not cell:
                raise Refused("the row has no recipient", "give an address, or delete the row")
            recipient = parse_address(cell, "recipient")
        asset = self.asset(row)
        with self.checking(row, self.cell(row, Role.CHAIN)) as cell:
            check_chain(cell, self.chain)
        task_id = self.task_id(row, recipient, asset)
        with self.checking(row, self.cell(row, Role.AMOUNT)) as cell:
            if not cell and not asset and self.cell(row, Role.ID):
                return None  # An NFT has no amount, and has been refused as what it is.
            amount, unit = read_amount(cell, mark=mark, decimals=asset.decimals if asset else None)
            if asset:
                check_unit(unit, asset)
        if not (recipient and asset and amount):
            return None
        with self.checking(row, recipient if recipient == asset.token else cell):
            # Built even without a task id, for the checks that only Transfer makes.
            transfer = Transfer(
                task_id=task_id or self.prefix,
                chain=self.chain,
                recipient=recipient,
                amount=amount,
                token=asset.token,
            )
            if task_id:
                reference = self.cell(row, Role.REFERENCE) or None
                return PayoutRow(line=row.line, reference=reference, transfer=transfer)
        return None

    def is_total(self, row: Record) -> bool:
        if is_address(self.cell(row, Role.RECIPIENT)):
            # An address filled down one row too far would be paid the whole sum.
            return row.filled[0].lower().rstrip(":") in ("total", "subtotal", "grand total")
        return any(map(_TOTAL.match, row.cells))

    def asset(self, row: Record) -> Asset | None:
        if not self.names_assets:
            return None
        token = self.cell(row, Role.TOKEN) if self.has(Role.TOKEN) else None
        kind = self.cell(row, Role.TOKEN_TYPE)
        asset = None
        with self.checking(row, f"{kind} {token or ''}".strip()):
            asset = row_asset(token, kind, self.chain, self.given)
            self.assets[asset.token] = asset
        with self.checking(row, self.cell(row, Role.ID)) as cell:
            if cell and asset:
                raise Refused(
                    "beside a token column, 'id' is an NFT's id, and NFTs are not supported",
                    f"call the column 'reference' if it names the payment; {IGNORE_IT}",
                )
        return asset

    def task_id(self, row: Record, recipient: str | None, asset: Asset | None) -> str | None:
        if self.has(Role.REFERENCE):
            with self.checking(row, self.cell(row, Role.REFERENCE)) as cell:
                return self.claim(
                    row,
                    fold_reference(cell),
                    "the same reference (case, spacing and a number's leading zeros do not count)",
                    "delete the repeat, or give it a reference of its own",
                )
        elif recipient and asset:
            with self.checking(row, recipient):
                return self.claim(
                    row,
                    f"{recipient}:{asset.token}",
                    "the same recipient and token",
                    "merge the rows, or add a 'reference' column that tells them apart",
                )
        return None

    def claim(self, row: Record, key: str, same: str, cure: str) -> str:
        first = self.first_lines.setdefault(key, row.line)
        if first != row.line:
            raise Refused(f"lines {first} and {row.line} have {same}", cure)
        return self.prefix + key

    def check_heading(self) -> None:
        """A unit in the amount's header, or in a title such as "All in EUR", binds every row."""
        assets, columns = self.assets.values(), self.layout.columns
        if header := self.layout.header:
            with self.checking(header, self.cell(header, Role.AMOUNT)):
                for asset in assets:
                    check_unit(columns.unit, asset)
        for title in self.layout.titles if assets else ():
            with self.checking(title, str(title)) as text:
                for unit in filter(is_unit, words_of(text[:_MAX_TITLE])):
                    if not any(asset.is_called(unit) for asset in assets):
                        raise Refused(
                            f"this title names {unit.upper()}, which may not be what the rows pay",
                            "check the token and the amounts, then delete the line",
                        )
