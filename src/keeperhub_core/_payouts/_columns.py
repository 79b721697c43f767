"""What each column of a table means, and which ones are safe to ignore."""

import enum
import re
from collections.abc import Sequence

import attrs

from .._values.addresses import is_address
from .._values.chains import find_chain
from ._problems import Problem
from ._text import Record
from ._words import NETWORKS, is_unit, vocabulary, words_of

MAX_COLUMNS = 200
MAX_LABEL = 200


class Role(enum.Enum):
    RECIPIENT = "recipient"
    AMOUNT = "amount"
    TOKEN = "token"
    TOKEN_TYPE = "token type"
    CHAIN = "chain"
    REFERENCE = "reference"
    ID = "id"
    NOTE = "note"
    DOUBTFUL = "doubtful"
    UNKNOWN = "unknown"


_NAMES = {
    name: role
    for role, names in {
        Role.RECIPIENT: "recipient receiver payee beneficiary destination to address wallet "
        "account recipients addresses wallets adresse direccion empfanger destinataire",
        Role.TOKEN: "token tokenaddress tokencontract tokencontractaddress tokensymbol "
        "contractaddress currency asset coin symbol",
        Role.TOKEN_TYPE: "tokentype",
        Role.CHAIN: "chain chainid chainname network networkid blockchain",
        Role.REFERENCE: "reference ref taskid referenceid referenceno referencenumber refid refno "
        "paymentreference paymentref",
        Role.ID: "id",
    }.items()
    for name in names.split()
}
_ADDRESS = vocabulary("address addr wallet")
_WHOSE = vocabulary(
    "recipient receiver payee beneficiary destination to payout payment receiving contributor "
    "employee user s eth ethereum evm"
)
_AMOUNT = vocabulary("amount amounts amt value betrag montant importe monto valor")
_MAYBE_AMOUNT = vocabulary("payout payment pay total sum quantity qty net reward salary")
_FILLER = vocabulary("in to of send due owed token tokens transfer")
_REMARKS = vocabulary("note notes memo comment comments description remark remarks reason")
_NOTES = _REMARKS | vocabulary(
    "name surname email mail date month period team role department country handle username"
)
_DOUBTFUL = vocabulary(
    "token tokens tokenid currency currencies ccy curr asset assets coin crypto cryptocurrency "
    "stablecoin symbol ticker denom denomination unit units decimals erc20 nft contract chain "
    "chains network networks blockchain multiplier wahrung devise moneda moeda valuta netzwerk "
    "reseau"
)
_TOKEN_TYPES = vocabulary("native erc20 erc721 erc1155 nft")
_TICKER = re.compile(r"[a-z]{0,2}[A-Z]{3,6}(\.e)?")
IGNORE_IT = "if it has no bearing on the payment, delete it or begin its header with 'note'"


@attrs.frozen
class Columns:
    index: dict[Role, int]
    width: int
    unit: str = ""
    """What the amount's header says besides "amount"."""


def meaning(label: str) -> tuple[Role, str]:
    """A header cell's role, and for an amount its unit."""
    if len(label) > MAX_LABEL:
        return Role.DOUBTFUL, ""
    words = words_of(label)
    known = set(words)
    if role := _NAMES.get("".join(words)):
        return role, ""
    if not words:
        return Role.UNKNOWN, ""
    if words[0] in _REMARKS or (words[-1] in _NOTES and not known & _DOUBTFUL):
        return Role.NOTE, ""
    if known & _ADDRESS and known <= _ADDRESS | _WHOSE:
        return Role.RECIPIENT, ""
    rest = [word for word in words if word not in _AMOUNT | _MAYBE_AMOUNT | _FILLER]
    if known & _AMOUNT or (all(map(is_unit, rest)) and (rest or known & _MAYBE_AMOUNT)):
        return Role.AMOUNT, " ".join(rest)
    if known & _DOUBTFUL or any(map(is_unit, words)):
        return Role.DOUBTFUL, ""
    if known & _ADDRESS and known & NETWORKS:
        return Role.DOUBTFUL, ""
    return Role.UNKNOWN, ""


def is_header(record: Record) -> bool:
    labels = record.filled[:MAX_COLUMNS]
    return {Role.RECIPIENT, Role.AMOUNT} <= {meaning(label)[0] for label in labels}


def is_free_text(label: str) -> bool:
    return not label or not _REMARKS.isdisjoint(words_of(label[:MAX_LABEL]))


def read_columns(header: Record, rows: Sequence[Record], problems: list[Problem]) -> Columns | None:
    """None where it is not clear which column to read."""

    def refuse(value: str, cause: str, cure: str) -> None:
        problems.append(Problem(line=header.line, value=value, cause=cause, cure=cure))

    width = max(at for at, label in enumerate(header.cells) if label) + 1
    if width > MAX_COLUMNS:
        refuse("", f"the file has over {MAX_COLUMNS} columns", "delete those that are not needed")
        return None
    found: dict[Role, list[int]] = {}
    for at, label in enumerate(header.cells[:width]):
        role = meaning(label)[0]
        if role is Role.ID and not _may_be_safe_file(header):
            role = Role.UNKNOWN
        if role is Role.DOUBTFUL and any(row.cell(at) for row in rows):
            refuse(
                label,
                "this column might name a token, a currency, a unit or a chain",
                f"call it 'token' or 'chain' to have it checked; {IGNORE_IT}",
            )
        elif role is Role.UNKNOWN and (hint := _hint(rows, at)):
            refuse(
                label,
                f"column {at + 1} might name a token, a currency or a chain, as it holds {hint!r}",
                f"call it 'token' or 'chain' to have it checked; {IGNORE_IT}",
            )
        elif role not in (Role.NOTE, Role.DOUBTFUL, Role.UNKNOWN):
            found.setdefault(role, []).append(at)
    # Beside "Wallet", a "Recipient" column holds people's names.
    if held := [at for at in found[Role.RECIPIENT] if any(is_address(r.cell(at)) for r in rows)]:
        found[Role.RECIPIENT] = held
    doubled = {role: places for role, places in found.items() if len(places) > 1}
    for role, places in doubled.items():
        refuse(
            ", ".join(header.cells[at] for at in places),
            f"more than one column could be the {role.value}",
            "keep one, and delete the others or begin their headers with 'note'",
        )
    if doubled:
        return None
    index = {role: places[0] for role, places in found.items()}
    return Columns(index, width, meaning(header.cells[index[Role.AMOUNT]])[1])


def _may_be_safe_file(header: Record) -> bool:
    """Safe's files name their tokens, and their ``id`` is an NFT's. Elsewhere it counts rows."""
    return any(meaning(label)[0] in (Role.TOKEN, Role.TOKEN_TYPE) for label in header.filled)


def _hint(rows: Sequence[Record], at: int) -> str | None:
    """A cell which suggests that an unknown column names assets or chains."""
    cells = list(dict.fromkeys(cell for row in rows if (cell := row.cell(at))))
    for cell in cells:
        if len(cell) > 42 or cell.isdigit():
            continue
        words = words_of(cell)
        if is_address(cell) or find_chain(cell) or "".join(words) in _TOKEN_TYPES:
            return cell
        named = [word for word in words if word not in ("on", "in", "one", "e")]
        if named and all(is_unit(word) or word in NETWORKS for word in named):
            return cell
    if cells and all(map(_TICKER.fullmatch, cells)):
        return cells[0]
    # Chain ids under 100 cannot be told from counts.
    if cells and all(map(find_chain, cells)) and any(len(cell) > 2 for cell in cells):
        return cells[0]
    return None
