"""The payments that were read from a file."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import attrs

from .._values.account import SupportedToken
from .._values.chains import Chain
from .._values.transfer import Transfer
from ._problems import PlanWarning
from ._task_ids import TaskIdScheme


@attrs.frozen(kw_only=True)
class PayoutRow:
    """One payment in a file."""

    line: int
    reference: str | None
    """The reference as written in the file. The task id holds its normalised form."""
    transfer: Transfer
    rounded_off: Decimal = Decimal(0)
    """How much ``round_down`` cut from the amount in the file."""
    other_cells: tuple[str, ...] = ()
    """The row's cells under ``PayoutFile.other_columns``."""
    invoice: str | None = None
    """The row's invoice number as written, whether or not it is the reference."""

    @property
    def payee(self) -> str | None:
        """Who is paid, from the file's name columns."""
        return self.transfer.payee

    @property
    def memo(self) -> str | None:
        """What the payment is for, from the file's note columns."""
        return self.transfer.memo

    @property
    def reference_is_invoice(self) -> bool:
        """Whether the reference is an invoice number, by its header or its own first word."""
        return self.reference is not None and self.reference == self.invoice

    def to_dict(self) -> dict[str, Any]:
        """Return the row's line, reference and transfer as JSON types."""
        return {"line": self.line, "reference": self.reference, "transfer": self.transfer.to_dict()}


@attrs.frozen
class SkippedLine:
    """A line of a file that holds text but no payment, such as a title, a comment or a total."""

    line: int | None
    """It is None for text that is on no line, such as the name of a workbook's sheet."""
    text: str
    is_total: bool = False
    """It is a totals row, and equals the sum of its rows."""


@attrs.frozen(kw_only=True)
class PayoutFile:
    """A payout file that was read without problems. It has at least one row."""

    batch: str
    chain: Chain
    scheme: TaskIdScheme
    """Whether the task ids are built from references or from recipients."""
    rows: tuple[PayoutRow, ...]
    columns: Mapping[str, str]
    """For each field that the file has, such as ``amount``, the column that it was read from."""
    other_columns: tuple[str, ...]
    """The columns that were ignored."""
    unchecked_columns: frozenset[int] = frozenset()
    """The positions in ``other_columns`` of those that the user asked not to have checked."""
    chosen_fields: tuple[str, ...] = ()
    """The fields in ``columns`` whose column the user chose."""
    symbols: Mapping[str, SupportedToken]
    """The token that each symbol from KeeperHub's list stands for. The keys are in upper case."""
    warnings: tuple[PlanWarning, ...]
    """The doubts about the file that the user has allowed, and what could not be checked."""
    skipped: tuple[SkippedLine, ...] = ()
    allowed: frozenset[str] = frozenset()
    """The kinds of doubt and warning that the user accepts."""

    def checked_cells(self, row: PayoutRow) -> list[str]:
        """Return a row's filled ``other_cells``, but for those that must not be checked."""
        cells = enumerate(row.other_cells)
        return [cell for at, cell in cells if cell and at not in self.unchecked_columns]

    def asset_name(self, transfer: Transfer) -> str:
        """Return the symbol by which the file names a transfer's token, or else its ``asset``."""
        symbols = (each.symbol for each in self.symbols.values() if each.address == transfer.token)
        return next(symbols, transfer.asset)
