"""Decides from the words of a header what its column holds."""

import enum

from ._chains import FAMILIES, STAGES
from ._words import MONTHS, is_unit, word_set, words_of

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
    DECIMALS = "decimals"
    """In Safe's first files, the token's decimals."""
    INVOICE = "invoice"
    """Invoice numbers, which become the references if the file has no others."""
    NOTE = "note"
    POSSIBLE_ASSET = "possible asset"
    """Its header speaks of a token, a unit or a chain, so each cell must name the one paid."""
    UNKNOWN = "unknown"
    IGNORED = "ignored"
    """The user chose to ignore it, so it is not checked at all."""


PAID_FROM = (
    *(Role.RECIPIENT, Role.AMOUNT, Role.TOKEN, Role.TOKEN_TYPE),
    *(Role.DECIMALS, Role.CHAIN, Role.REFERENCE),
)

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
        Role.DECIMALS: "decimals",
    }.items()
    for name in names.split()
}
_ADDRESS = word_set("address addr wallet")
_ADDRESS_QUALIFIERS = (
    FAMILIES
    | STAGES
    | word_set(
        "recipient receiver payee beneficiary destination to payout payment receiving contributor "
        "employee user s eth ethereum evm ens or required your"
    )
)
_AMOUNT = word_set("amount amounts amt value betrag montant importe monto valor")
_MAYBE_AMOUNT = word_set("total sum quantity qty payout payment pay net reward salary")
_FILLER = word_set("in to of send due owed token tokens transfer")
MONEY = word_set(
    "award awarded grant granted prize bounty bonus stipend fee fees earned earnings compensation "
    "allocation airdrop commission refund reimbursement rewards wage wages cost funding payable "
    "owed due payout payment pay reward salary"
)
AMOUNT_WORDS = (
    _AMOUNT
    | _MAYBE_AMOUNT
    | _FILLER
    | MONEY
    | MONTHS
    | word_set("invoice approved final gross monthly weekly required be for the q1 q2 q3 q4")
)
"""The words of an amount's header that only describe the payment, and are not a unit."""
_PEOPLE = word_set(
    "payee recipient receiver beneficiary vendor supplier employee contributor contractor member "
    "grantee person customer"
)
_REMARKS = word_set("note notes memo comment comments description remark remarks reason")
_NOTES = _REMARKS | word_set(
    "name surname email mail date month period team role department country handle username "
    "dept division office location city project centre center grade"
)
_ASSET_WORDS = word_set(
    "token tokens tokenid currency currencies ccy curr asset assets coin crypto cryptocurrency "
    "stablecoin symbol ticker denom denomination unit units decimals erc20 nft contract chain "
    "chains network networks blockchain multiplier wahrung devise moneda moeda valuta netzwerk "
    "reseau"
)
_INVOICE = word_set("invoice inv")
_NUMBER = word_set("no nr num number id ref reference")


def classify_header(label: str) -> Role:
    if len(label) > MAX_LABEL:
        return Role.POSSIBLE_ASSET
    words = words_of(label)
    known = set(words)
    if role := _NAMES.get("".join(words)):
        return role
    if not words:
        return Role.UNKNOWN
    if words[0] in _INVOICE and _NUMBER.issuperset(words[1:]):
        return Role.INVOICE
    if names_payee(label) or words == ["business", "unit"]:
        return Role.NOTE
    subject = words[0] if words[1:] == ["code"] else words[-1]
    if words[0] in _REMARKS or (subject in _NOTES and not known & _ASSET_WORDS):
        return Role.NOTE
    if known & _ADDRESS and known <= _ADDRESS | _ADDRESS_QUALIFIERS:
        return Role.RECIPIENT
    rest = known - _AMOUNT - _MAYBE_AMOUNT - _FILLER
    if known & _AMOUNT or (all(map(is_unit, rest)) and (rest or known & _MAYBE_AMOUNT)):
        return Role.AMOUNT
    return Role.POSSIBLE_ASSET if known & _ASSET_WORDS else Role.UNKNOWN


def is_free_text(label: str) -> bool:
    return not label or not _REMARKS.isdisjoint(words_of(label[:MAX_LABEL]))


def begins_with_invoice(text: str) -> bool:
    """Tell whether a header or a reference, such as "INV42", has "inv" or "invoice" first."""
    words = words_of(text[:MAX_LABEL])
    return bool(words) and words[0].rstrip("0123456789") in _INVOICE


def names_payee(label: str) -> bool:
    """Tell whether a header, such as "Vendor name", is of a column that says who is paid."""
    words = set(words_of(label[:MAX_LABEL])) - {"s", "optional"}
    return bool(words) and words <= _PEOPLE | word_set("name surname first last full legal")
