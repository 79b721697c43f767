"""Turns a file's rows into transfers, and collects every problem into one report."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from decimal import Decimal
from functools import cached_property

import attrs

from .._values.addresses import parse_address
from .._values.amounts import MAX_DECIMALS, format_amount, from_units, to_units
from .._values.chains import Chain, parse_chain
from .._values.errors import InvalidTransfer
from .._values.labels import MAX_MEMO, MAX_PAYEE
from .._values.transfer import Transfer
from ._assets import Asset, AssetNames, TokenFinder, check_decimals, check_unit
from ._chains import address_on, check_chain
from ._columns import Choices, Column
from ._doubts import TextCheck
from ._file import PayoutFile, PayoutRow, SkippedLine
from ._headers import PAID_FROM, Role, begins_with_invoice, is_free_text, names_payee
from ._json import is_json, layout_of_json
from ._layout import Layout, layout_of_grid, layout_of_text
from ._mentions import Reading
from ._numbers import decimal_mark, read_amount, unit_of
from ._problems import (
    CellError,
    InvalidPayouts,
    PlanWarning,
    Problem,
    RowError,
    parse_kinds,
    refusal,
)
from ._rows import Rows
from ._task_ids import TaskIdScheme, check_batch_name, normalize_reference, task_prefix
from ._text import MAX_BYTES, MAX_ROWS, PAYEE, Record, decode, too_large, too_many_rows
from ._workbook import is_workbook, read_sheet

_MARKDOWN_FENCE = re.compile(r"^```(?:json|csv|tsv|text)?[ \t]*$", re.MULTILINE)
_REPEATED = {
    "reference": (
        "reference (case, spacing and a number's leading zeros do not count)",
        "delete the repeat, or give it a reference of its own",
    ),
    "recipient": (
        "recipient and token",
        "merge the rows, or tell them apart in a 'reference' column, or in one chosen with "
        "--column reference=HEADER",
    ),
}


def read_payouts(
    data: bytes,
    *,
    batch: str,
    chain: Chain | str | int,
    token: str | None = None,
    columns: Mapping[str, str] | None = None,
    ignore_columns: Collection[str] = (),
    round_down: bool = False,
    sheet: str | None = None,
    allow: Collection[str] = (),
    allow_burn: bool = False,
    scheme: TaskIdScheme | None = None,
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
        sheet: The sheet to read, if a workbook has several that are filled.
        allow: The kinds of doubt to accept. Each becomes a warning, and is not refused.
        allow_burn: Lets a recipient be a burn address.
        scheme: How the batch's first run built its task ids, if it has run. It decides whether
            invoice numbers are references.
        find_tokens: Given a symbol in upper case or an address, it returns the matching tokens
            on the chain. Without it, the only symbols are USDC and the chain's own coin.

    Raises:
        InvalidPayouts: The file has mistakes, or raises doubts. The error lists all of them.
        ConfigurationError: ``batch``, ``columns`` or ``allow`` is not valid.
        InvalidTransfer: ``chain`` or ``token`` is not known.
    """
    chain = parse_chain(chain)
    check_batch_name(batch)
    choices = Choices.parse(columns or {}, ignore_columns)
    allowed = parse_kinds(allow)
    problems: list[Problem] = []
    layout = _read_layout(data, sheet, choices, problems)
    if len(layout.rows) > MAX_ROWS:
        raise too_many_rows()
    needs_decimals = round_down or Role.DECIMALS in layout.by_role
    names = AssetNames(chain, find_tokens, needs_decimals)
    names.given = None if token is None else names.resolve(token)
    reading = Reading(chain, _assets(layout, names))
    if unclear := list(TextCheck(reading, layout, choices.chosen).unclear_fields()):
        raise InvalidPayouts(*problems, *unclear)

    rows = Rows(layout)
    rows.sort(problems)
    paid = [attrs.evolve(column, rows=rows.payments) for column in layout.columns]
    layout = attrs.evolve(layout, rows=rows.payments, columns=_with_invoices(paid, scheme))
    reader = _RowReader(layout, batch, names, round_down, allow_burn, problems)
    payouts = reader.payouts()
    if len(reader.amounts) == len(rows.payments):
        reading = attrs.evolve(reading, totals=rows.check_totals(reader.amounts, problems))

    texts = sorted((*layout.titles, *rows.notes, *rows.totals), key=lambda record: record.line)
    checked = rows.without_other_sums(texts)
    doubts, warnings = TextCheck(reading, layout, choices.chosen).run(checked, allowed)
    if problems or doubts:
        raise InvalidPayouts(*problems, *doubts)
    if not payouts:
        raise refusal("the file holds no payments", "give an address and an amount on each line")
    warnings += [_unrounded(a) for a in reading.assets if round_down and a.decimals is None]
    totals, others = set(map(id, rows.totals)), reader.other_columns
    return PayoutFile(
        batch=batch,
        chain=chain,
        scheme=reader.scheme,
        rows=payouts,
        columns={role.value: layout.by_role[role].name for role in PAID_FROM if reader.has(role)},
        other_columns=tuple(column.name for column in others),
        unchecked_columns=frozenset(at for at, c in enumerate(others) if c.role is Role.IGNORED),
        chosen_fields=tuple(role.value for role in PAID_FROM if role in choices.chosen),
        symbols=names.symbols,
        warnings=tuple(warnings),
        skipped=tuple(SkippedLine(r.line or None, str(r), id(r) in totals) for r in texts),
        allowed=allowed,
    )


def _read_layout(
    data: bytes, sheet: str | None, choices: Choices, problems: list[Problem]
) -> Layout:
    if len(data) > MAX_BYTES:
        raise too_large(f"the file is over {MAX_BYTES >> 20} MiB")
    if is_workbook(data):
        records, titles = read_sheet(data, sheet, problems)
        layout = layout_of_grid(records, choices, problems)
        layout.titles.extend(titles)
        return layout
    if sheet is not None:
        cause = "a sheet was chosen, but the file is not a workbook"
        raise refusal(cause, "choose no sheet")
    text = _MARKDOWN_FENCE.sub("", decode(data))
    return (layout_of_json if is_json(text) else layout_of_text)(text, choices, problems)


def _asset_cells(layout: Layout, row: Record) -> tuple[str | None, str]:
    token = layout.cell(row, Role.TOKEN) if Role.TOKEN in layout.by_role else None
    return token, layout.cell(row, Role.TOKEN_TYPE)


def _assets(layout: Layout, names: AssetNames) -> list[Asset]:
    """Return the assets that the file pays. A row's mistakes are reported when it is read."""
    cells = (_asset_cells(layout, row) for row in layout.rows if PAYEE.search(str(row)))
    assets = {}
    for token, kind in dict.fromkeys(cells):
        with suppress(CellError, InvalidTransfer):
            asset = names.of_row(token, kind)
            assets[asset.token] = asset
    return list(assets.values())


def _unrounded(asset: Asset) -> PlanWarning:
    return PlanWarning(
        "unchecked",
        f"KeeperHub does not list {asset}, so its decimals are not known and its amounts were not "
        "rounded. A row with too many decimals will fail.",
    )


def _with_invoices(columns: list[Column], scheme: TaskIdScheme | None) -> list[Column]:
    """Make a file's one column of invoice numbers its references, if it has no others.

    A batch keeps the scheme of its first run. In a new batch, the column is left alone unless every
    row has a number of its own that is valid as a reference.
    """
    invoices = [column for column in columns if column.role in (Role.INVOICE, Role.REFERENCE)]
    if scheme == "recipient" or len(invoices) != 1:
        return columns
    (invoice,) = invoices
    references = set()
    with suppress(CellError):
        references = {normalize_reference(v) for v in invoice.values if re.search("[0-9]", v)}
    if scheme is None and len(references) < len(invoice.rows):
        return columns
    return [attrs.evolve(c, role=Role.REFERENCE) if c is invoice else c for c in columns]


@attrs.define
class _RowReader:
    """Turns rows into transfers, and adds each mistake to ``problems``."""

    layout: Layout
    batch: str
    names: AssetNames
    round_down: bool
    allow_burn: bool
    problems: list[Problem]
    first_lines: dict[str, int] = attrs.Factory(dict)
    amounts: dict[int, Decimal] = attrs.Factory(dict)
    """Each line's amount as written."""

    def payouts(self) -> tuple[PayoutRow, ...]:
        rows = self.layout.rows
        if rows and not self.names_assets:
            cure = "pass --token, or choose the column that does with --column token=HEADER"
            self.problems.append(Problem(cause="nothing says which token to pay", cure=cure))
        at = self.layout.by_role[Role.AMOUNT].index
        mark = decimal_mark(row.cell(at) for row in rows if at not in row.exact)
        payouts = (self.payout(row, "." if at in row.exact else mark) for row in rows)
        return tuple(filter(None, payouts))

    @cached_property
    def other_columns(self) -> list[Column]:
        """The columns that are not paid from. A status is among them, since it is only checked."""
        return [c for c in self.layout.columns if c.role not in PAID_FROM and (c.label or c.values)]

    @cached_property
    def payee_columns(self) -> list[Column]:
        return [c for c in self.other_columns if names_payee(c.label) and not c.holds_addresses]

    @cached_property
    def memo_columns(self) -> list[Column]:
        return [c for c in self.other_columns if is_free_text(c.label) and c.role is Role.NOTE]

    @cached_property
    def references_are_invoices(self) -> bool:
        column = self.layout.by_role.get(Role.REFERENCE)
        return column is not None and begins_with_invoice(column.label)

    @property
    def scheme(self) -> TaskIdScheme:
        return "reference" if self.has(Role.REFERENCE) else "recipient"

    @cached_property
    def prefix(self) -> str:
        return task_prefix(self.batch, self.names.chain, self.scheme)

    @property
    def names_assets(self) -> bool:
        return bool(self.names.given) or self.has(Role.TOKEN) or self.has(Role.TOKEN_TYPE)

    def has(self, role: Role) -> bool:
        return role in self.layout.by_role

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

    def reading_cell(self, row: Record, role: Role) -> AbstractContextManager[str]:
        return self.collect_errors(row.line, self.layout.cell(row, role))

    def payout(self, row: Record, mark: str | None) -> PayoutRow | None:
        for at, flaw in row.flaws.items():
            role = next((each.role for each in self.layout.columns if each.index == at), None)
            if role in PAID_FROM or (isinstance(flaw, RowError) and role is not Role.IGNORED):
                self.problems.append(flaw.at(row.line, row.cell(at)))
        recipient = amount = written = None
        with self.reading_cell(row, Role.RECIPIENT) as cell:
            if not cell:
                raise CellError("the row has no recipient", "give an address, or delete the row")
            recipient = parse_address(address_on(self.names.chain, cell), "recipient")
        asset = self.asset(row)
        with self.reading_cell(row, Role.CHAIN) as cell:
            check_chain(cell, self.names.chain)
        task_id = self.task_id(row, recipient, asset)
        with self.reading_cell(row, Role.AMOUNT) as cell:
            if not cell and not asset and self.layout.cell(row, Role.ID):
                return None  # The row is an NFT, which was reported already.
            written = read_amount(cell, mark=mark, decimals=asset.decimals if asset else None)
            self.amounts[row.line] = written
            if asset:
                check_unit(unit_of(cell), asset)
                amount = self.fit_decimals(written, asset)
        if not (recipient and asset and amount and written):
            return None
        with self.collect_errors(row.line, ""):
            # The transfer is built even without a task id, because it validates the amount.
            transfer = Transfer(
                task_id=task_id or self.prefix,
                chain=self.names.chain,
                recipient=recipient,
                amount=amount,
                token=asset.token,
                allow_burn=self.allow_burn,
                payee=_label(row, self.payee_columns, MAX_PAYEE),
                memo=_label(row, self.memo_columns, MAX_MEMO),
            )
            if task_id:
                cut = to_units(written, MAX_DECIMALS) - to_units(amount, MAX_DECIMALS)
                return PayoutRow(
                    line=row.line,
                    reference=self.layout.cell(row, Role.REFERENCE) or None,
                    transfer=transfer,
                    rounded_off=from_units(cut, MAX_DECIMALS),
                    other_cells=tuple(row.cell(column.index) for column in self.other_columns),
                    invoice=self.invoice(row),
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

    def invoice(self, row: Record) -> str | None:
        reference = self.layout.cell(row, Role.REFERENCE)
        if self.references_are_invoices or begins_with_invoice(reference):
            return reference
        return self.layout.cell(row, Role.INVOICE) or None

    def asset(self, row: Record) -> Asset | None:
        if not self.names_assets:
            return None
        token, kind = _asset_cells(self.layout, row)
        asset = None
        with self.collect_errors(row.line, f"{kind} {token or ''}".strip()):
            asset = self.names.of_row(token, kind)
        if not asset:
            return None
        with self.reading_cell(row, Role.DECIMALS) as cell:
            check_decimals(cell, asset)
        with self.reading_cell(row, Role.ID) as cell:
            # A token type has already shown that the row is no NFT, so its id is a row number.
            if cell and not kind:
                raise CellError(
                    "beside a token column, 'id' is an NFT's id, and NFTs are not supported",
                    "if it names the payment, add --column reference=id; if it only numbers the "
                    "rows, add --ignore-column id",
                )
        return asset

    def task_id(self, row: Record, recipient: str | None, asset: Asset | None) -> str | None:
        if self.scheme == "reference":
            with self.reading_cell(row, Role.REFERENCE) as cell:
                return self.unique_task_id(row, normalize_reference(cell))
        elif recipient and asset:
            with self.collect_errors(row.line, recipient):
                return self.unique_task_id(row, f"{recipient}:{asset.token}")
        return None

    def unique_task_id(self, row: Record, key: str) -> str:
        first = self.first_lines.setdefault(key, row.line)
        if first != row.line:
            what, cure = _REPEATED[self.scheme]
            raise CellError(f"lines {first} and {row.line} have the same {what}", cure)
        return self.prefix + key


def _label(row: Record, columns: Sequence[Column], limit: int) -> str:
    """Join the cells. A long note is cut, since it is no reason to refuse the payment."""
    text = " ".join(filter(None, (row.cell(column.index) for column in columns)))
    return text if len(text) <= limit else text[: limit - 3] + "..."
