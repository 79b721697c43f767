"""Decides from the words of a header what its column holds."""

import enum
import re

from ._words import MONTHS, NETWORKS, is_unit, word_set, words_of

MAX_LABEL = 200


class Role(enum.Enum):
    """What a column holds."""

    RECIPIENT = "recipient"
    AMOUNT = "amount"
    TOKEN = "token"
    TOKEN_TYPE = "token_type"
    CHAIN = "chain"
    REFERENCE = "reference"
    STATUS = "status"
    """Whether the row is still to be paid. Only the user's choice gives a column this role."""
    ID = "id"
    """In Safe's files, the id of an NFT."""
    NOTE = "note"
    POSSIBLE_ASSET = "possible asset"
    """It may name a token, a unit or a chain, so ignoring it could pay the wrong asset."""
    UNKNOWN = "unknown"
    IGNORED = "ignored"
    """The user chose to ignore it, so it is not checked at all."""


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
_ADDRESS = word_set("address addr wallet")
_ADDRESS_QUALIFIERS = word_set(
    "recipient receiver payee beneficiary destination to payout payment receiving contributor "
    "employee user s eth ethereum evm ens or required your"
)
_AMOUNT = word_set("amount amounts amt value betrag montant importe monto valor")
_WEAK_AMOUNT = word_set("total sum quantity qty")
_MAYBE_AMOUNT = _WEAK_AMOUNT | word_set("payout payment pay net reward salary")
_FILLER = word_set("in to of send due owed token tokens transfer")
_MONEY = word_set(
    "award awarded grant granted prize bounty bonus stipend fee fees earned earnings compensation "
    "allocation airdrop commission refund reimbursement rewards wage wages cost funding payable "
    "owed due payout payment pay reward salary"
)
_STILL_OWED = word_set("net remaining outstanding")
_AMOUNT_QUALIFIERS = (
    _AMOUNT
    | _MAYBE_AMOUNT
    | _FILLER
    | _MONEY
    | MONTHS
    | word_set("invoice approved final gross monthly weekly required be for the q1 q2 q3 q4")
)
_SCALES = word_set("raw atomic smallest unit units decimals %")
_NOT_PAYMENTS = word_set("base points shares hours fiat local paid sent vested")
_REMARKS = word_set("note notes memo comment comments description remark remarks reason")
_NOTES = _REMARKS | word_set(
    "name surname email mail date month period team role department country handle username"
)
_ASSET_WORDS = word_set(
    "token tokens tokenid currency currencies ccy curr asset assets coin crypto cryptocurrency "
    "stablecoin symbol ticker denom denomination unit units decimals erc20 nft contract chain "
    "chains network networks blockchain multiplier wahrung devise moneda moeda valuta netzwerk "
    "reseau"
)
_NOT_SUMS = word_set("id no nr number round rate per count rank")
_UNIT_POSITION = re.compile(r"[(\[].*|(?<![a-z])in[ _].*", re.IGNORECASE)


def classify_header(label: str) -> Role:
    if len(label) > MAX_LABEL:
        return Role.POSSIBLE_ASSET
    words = words_of(label)
    known = set(words)
    if role := _NAMES.get("".join(words)):
        return role
    if not words:
        return Role.UNKNOWN
    if words[0] in _REMARKS or (words[-1] in _NOTES and not known & _ASSET_WORDS):
        return Role.NOTE
    if known & _ADDRESS and known <= _ADDRESS | _ADDRESS_QUALIFIERS:
        return Role.RECIPIENT
    rest = known - _AMOUNT - _MAYBE_AMOUNT - _FILLER
    if known & _AMOUNT or (all(map(is_unit, rest)) and (rest or known & _MAYBE_AMOUNT)):
        return Role.AMOUNT
    if known & _ASSET_WORDS or any(map(is_unit, words)) or (known & _ADDRESS and known & NETWORKS):
        return Role.POSSIBLE_ASSET
    return Role.UNKNOWN


def amount_header_words(label: str, *, chosen: bool) -> tuple[list[str], list[str]]:
    """Return the words of the amount's header that are a unit, and those that might be one.

    In "Grant amount (EUR)", "grant" only describes the payment and "eur" is a unit. If the user
    has ``chosen`` the column, only a word that is certainly a unit counts as one.
    """
    label = label[:MAX_LABEL]
    words = [word for word in words_of(label) if word not in _AMOUNT_QUALIFIERS]
    words = [word for word in words if not re.fullmatch("20[0-9]{2}", word)]
    certain = {word for word in words if is_unit(word) or word in _SCALES}
    tickers = set() if label.isupper() else set(map(str.lower, re.findall("[A-Z]{3,}", label)))
    placed = words_of(" ".join(_UNIT_POSITION.findall(label)))
    if chosen:
        units, doubtful = certain, {*tickers, *placed}
    else:
        short = (word for word in words if len(word) <= 3)
        units, doubtful = {*certain, *tickers, *placed, *short, *_NOT_PAYMENTS}, set(words)
    return [w for w in words if w in units], [w for w in words if w in doubtful - units]


def is_weak_amount(label: str) -> bool:
    """Tell whether an amount's header, such as "Total", could also count points or items."""
    return set(words_of(label)) <= _WEAK_AMOUNT


def names_money(label: str) -> bool:
    """Tell whether a header, such as "Award", says that its numbers are sums of money."""
    words = set(words_of(label))
    is_sum = bool(words & (_MONEY | _STILL_OWED))
    return is_sum and not words & _NOT_SUMS and not {"#", "%"} & set(label)


def is_free_text(label: str) -> bool:
    return not label or not _REMARKS.isdisjoint(words_of(label[:MAX_LABEL]))
