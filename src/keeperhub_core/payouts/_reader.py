"""Turns a file's rows into transfers, and collects every problem into one report."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property

import attrs

from .._values.addresses import is_address, parse_address
from .._values.amounts import MAX_DECIMALS, format_amount, from_units, to_units
from .._values.chains import Chain, parse_chain
from .._values.errors import InvalidTransfer
from .._values.text import quote_value
from .._values.transfer import Transfer
from ._assets import Asset, AssetNames, TokenFinder, check_chain, check_unit
from ._columns import Choices, Column, choose_flags
from ._file import PayoutFile, PayoutRow
from ._headers import Role, amount_header_words
from ._layout import Layout, read_layout
from ._numbers import decimal_mark, read_amount
from ._other_columns import check_other_columns
from ._prefixes import address_on, without_prefix
from ._problems import CellError, InvalidPayouts, PlanWarning, Problem
from ._task_ids import TaskIdScheme, check_batch_name, normalize_reference, task_prefix
from ._text import MAX_ROWS, Record, decode, too_many_rows
from ._words import is_unit, words_of

_PAID_FROM = (Role.RECIPIENT, Role.AMOUNT, Role.TOKEN, Role.TOKEN_TYPE, Role.CHAIN, Role.REFERENCE)
_TOTAL = re.compile(r"(grand |sub-?)?totals?\b|(sum|summe|gesamt)\b", re.IGNORECASE)
_MAX_TITLE = 1000


def read_payouts(
    data: bytes,
    *,
    batch: str,
    chain: Chain | str | int,
    token: str | None = None,
    columns: Mapping[str, str] | None = None,
    ignore_columns: Collection[str] = (),
    round_down: bool = False,
    find_tokens: TokenFinder = lambda _: (),
) -> PayoutFile:
    """Read every payment in a file. docs/reference/payout-files.md describes the formats.

    Args:
        data: The file's contents.
        batch: The payout's name, which begins each row's task id.
        chain: The chain to pay on.
        token: The token to pay. If the file has a token column, every row must agree with it.
        columns: The column to read for a field, as in ``{"amount": "Fee earned"}``. A column is
            named by its header, or by its number counted from 1.
        ignore_columns: Columns that are neither read nor checked.
        round_down: Cut the decimals that a token does not have, and do not refuse them.
        find_tokens: Given a symbol in upper case or an address, it returns the matching tokens
            on the chain. Without it, the only symbols are USDC and the chain's own coin.

    Raises:
        InvalidPayouts: The file has mistakes. The error lists all of them.
        ConfigurationError: ``batch`` is not a valid name, or ``columns`` has an unknown field.
        InvalidTransfer: ``chain`` or ``token`` is not known.
    """
    chain = parse_chain(chain)
    check_batch_name(batch)
    choices = Choices.parse(columns or {}, ignore_columns)
    names = AssetNames(chain, find_tokens, needs_decimals=round_down)
    given = None if token is None else names.resolve(token)
    problems: list[Problem] = []
    layout = read_layout(decode(data), choices, problems)
    if len(layout.rows) > MAX_ROWS:
        raise too_many_rows()
    return _Reader(layout, batch, names, given, round_down, choices, problems).read()


@attrs.define
class _Reader:
    layout: Layout
    batch: str
    names: AssetNames
    given: Asset | None
    round_down: bool
    choices: Choices
    problems: list[Problem]
    warnings: list[PlanWarning] = attrs.Factory(list)
    first_lines: dict[str, int] = attrs.Factory(dict)
    assets: dict[str, Asset] = attrs.Factory(dict)

    @cached_property
    def columns(self) -> dict[Role, Column]:
        return {column.role: column for column in self.layout.columns}

    @cached_property
    def other_columns(self) -> list[Column]:
        """The columns that are not paid from. A status is among them, since it is only checked."""
        return [
            column
            for column in self.layout.columns
            if column.role not in _PAID_FROM and (column.label or column.cells)
        ]

    @property
    def scheme(self) -> TaskIdScheme:
        return "reference" if self.has(Role.REFERENCE) else "recipient"

    @cached_property
    def prefix(self) -> str:
        return task_prefix(self.batch, self.names.chain, self.scheme)

    def read(self) -> PayoutFile:
        records = self.layout.rows
        if records and not self.names_assets:
            cure = "pass --token, or choose the column that does with --column token=HEADER"
            self.problems.append(Problem(cause="nothing says which token to pay", cure=cure))
        mark = decimal_mark(self.cell(row, Role.AMOUNT) for row in records)
        rows = tuple(payout for row in records if (payout := self.payout(row, mark)))
        self.check_amount_header()
        self.check_titles()
        self.warnings += [
            PlanWarning(
                "unchecked",
                f"KeeperHub does not list {asset}, so its decimals are not known and its amounts "
                "were not rounded. A row with too many decimals will fail.",
            )
            for asset in self.assets.values()
            if self.round_down and asset.decimals is None
        ]
        for finding in check_other_columns(
            self.layout.columns,
            self.layout.header_line,
            amount_is_chosen=Role.AMOUNT in self.choices.chosen,
        ):
            if isinstance(finding, Problem):
                self.problems.append(finding)
            else:
                self.warnings.append(finding)
        if not rows and not self.problems:
            cure = "give an address and an amount on each line"
            self.problems.append(Problem(cause="the file holds no payments", cure=cure))
        if self.problems:
            raise InvalidPayouts(*self.problems)
        return PayoutFile(
            batch=self.batch,
            chain=self.names.chain,
            scheme=self.scheme,
            rows=rows,
            columns={role.value: self.columns[role].name for role in _PAID_FROM if self.has(role)},
            other_columns=tuple(column.name for column in self.other_columns),
            unchecked_columns=frozenset(
                at for at, column in enumerate(self.other_columns) if column.role is Role.IGNORED
            ),
            symbols=self.names.symbols,
            warnings=tuple(self.warnings),
        )

    @property
    def names_assets(self) -> bool:
        return bool(self.given) or self.has(Role.TOKEN) or self.has(Role.TOKEN_TYPE)

    def has(self, role: Role) -> bool:
        return role in self.columns

    def cell(self, row: Record, role: Role) -> str:
        return row.cell(self.columns[role].index) if role in self.columns else ""

    @contextmanager
    def collect_errors(self, line: int | None, value: str) -> Iterator[str]:
        """Record an error about ``value`` and continue, so that all problems are reported."""
        try:
            yield value
        except CellError as error:
            self.problems.append(error.at(line, value))
        except InvalidTransfer as error:
            cause, _, cure = str(error).rpartition("; ")
            self.problems.append(Problem(line=line, value=value, cause=cause, cure=cure))

    def payout(self, row: Record, mark: str | None) -> PayoutRow | None:
        if self.is_total(row):
            error = CellError("this looks like a totals row", "delete it")
            self.problems.append(error.at(row.line, str(row)))
            return None
        recipient = amount = written = None
        with self.collect_errors(row.line, self.cell(row, Role.RECIPIENT)) as cell:
            if not cell:
                raise CellError("the row has no recipient", "give an address, or delete the row")
            recipient = parse_address(address_on(self.names.chain, cell), "recipient")
        asset = self.asset(row)
        with self.collect_errors(row.line, self.cell(row, Role.CHAIN)) as cell:
            check_chain(cell, self.names.chain)
        task_id = self.task_id(row, recipient, asset)
        with self.collect_errors(row.line, self.cell(row, Role.AMOUNT)) as cell:
            if not cell and not asset and self.cell(row, Role.ID):
                return None  # The row is an NFT, which was reported already.
            written, unit = read_amount(cell, mark=mark, decimals=asset.decimals if asset else None)
            if asset:
                check_unit(unit, asset)
                amount = self.fit_decimals(written, asset)
        if not (recipient and asset and amount and written):
            return None
        with self.collect_errors(row.line, recipient if recipient == asset.token else cell):
            # The transfer is built even without a task id, because it validates the amount.
            transfer = Transfer(
                task_id=task_id or self.prefix,
                chain=self.names.chain,
                recipient=recipient,
                amount=amount,
                token=asset.token,
            )
            if task_id:
                cut = to_units(written, MAX_DECIMALS) - to_units(amount, MAX_DECIMALS)
                return PayoutRow(
                    line=row.line,
                    reference=self.cell(row, Role.REFERENCE) or None,
                    transfer=transfer,
                    rounded_off=from_units(cut, MAX_DECIMALS),
                    other_cells=tuple(row.cell(column.index) for column in self.other_columns),
                )
        return None

    def fit_decimals(self, amount: Decimal, asset: Asset) -> Decimal:
        if asset.decimals is None:
            return amount
        rounded = from_units(to_units(amount, asset.decimals), asset.decimals)
        if rounded != amount and not (self.round_down and rounded):
            raise CellError(
                f"{format_amount(amount)} has too many decimals: {asset} has {asset.decimals}",
                "round it, or add --round-down" if rounded else "it rounds to 0, so delete the row",
            )
        return rounded

    def is_total(self, row: Record) -> bool:
        if is_address(without_prefix(self.cell(row, Role.RECIPIENT))):
            # If an address was copied down into the totals row, it would be paid the whole sum.
            return row.filled[0].lower().rstrip(":") in ("total", "subtotal", "grand total")
        return any(map(_TOTAL.match, row.cells))

    def asset(self, row: Record) -> Asset | None:
        if not self.names_assets:
            return None
        token = self.cell(row, Role.TOKEN) if self.has(Role.TOKEN) else None
        kind = self.cell(row, Role.TOKEN_TYPE)
        asset = None
        with self.collect_errors(row.line, f"{kind} {token or ''}".strip()):
            asset = self.names.of_row(token, kind, self.given)
            self.assets[asset.token] = asset
        with self.collect_errors(row.line, self.cell(row, Role.ID)) as cell:
            # A token type has already shown that the row is no NFT, so its id is a row number.
            if cell and asset and not kind:
                raise CellError(
                    "beside a token column, 'id' is an NFT's id, and NFTs are not supported",
                    "if it names the payment, add --column reference=id; if it only numbers the "
                    "rows, add --ignore-column id",
                )
        return asset

    def task_id(self, row: Record, recipient: str | None, asset: Asset | None) -> str | None:
        if self.has(Role.REFERENCE):
            with self.collect_errors(row.line, self.cell(row, Role.REFERENCE)) as cell:
                return self.unique_task_id(
                    row,
                    normalize_reference(cell),
                    "the same reference (case, spacing and a number's leading zeros do not count)",
                    "delete the repeat, or give it a reference of its own",
                )
        elif recipient and asset:
            with self.collect_errors(row.line, recipient):
                return self.unique_task_id(
                    row,
                    f"{recipient}:{asset.token}",
                    "the same recipient and token",
                    "merge the rows, or tell them apart in a 'reference' column, or in one "
                    "chosen with --column reference=HEADER",
                )
        return None

    def unique_task_id(self, row: Record, key: str, same: str, cure: str) -> str:
        first = self.first_lines.setdefault(key, row.line)
        if first != row.line:
            raise CellError(f"lines {first} and {row.line} have {same}", cure)
        return self.prefix + key

    def check_amount_header(self) -> None:
        """Check the rows against a unit in the amount's header, as in "Amount (EUR)"."""
        column, chosen = self.columns[Role.AMOUNT], Role.AMOUNT in self.choices.chosen
        units, doubtful = amount_header_words(column.label, chosen=chosen)
        flag = choose_flags(Role.AMOUNT, [column])
        choosing_helps = not amount_header_words(column.label, chosen=True)[0]
        with self.collect_errors(self.layout.header_line, column.label):
            for asset in self.assets.values():
                check_unit(
                    " ".join(units), asset, f"; if it is no unit, add {flag}" * choosing_helps
                )
        word = " ".join(doubtful)
        if word and not all(asset.has_symbol(word) for asset in self.assets.values()):
            assets = ", ".join(map(str, self.assets.values()))
            message = (
                f"The amounts are paid as whole units of {assets}, but {quote_value(word)} in "
                "their header could be another unit. Check that it is not"
                + ("." if chosen else f", and confirm the column with {flag}")
            )
            self.warnings.append(PlanWarning("amount_header", message))

    def check_titles(self) -> None:
        """Check the rows against a unit in a title, as in "All in EUR"."""
        assets = self.assets.values()
        for title in self.layout.titles if assets else ():
            with self.collect_errors(title.line, str(title)) as text:
                for unit in filter(is_unit, words_of(text[:_MAX_TITLE])):
                    if not any(asset.has_symbol(unit) for asset in assets):
                        raise CellError(
                            f"this title names {unit.upper()}, which may not be what the rows pay",
                            "check the token and the amounts, then delete the line",
                        )
