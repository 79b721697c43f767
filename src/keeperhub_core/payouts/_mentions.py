"""Searches text that is not paid from for anything that contradicts how the file was read.

Each subject is a kind of doubt:

    chain                 Another chain             "Rewards on Polygon", "Polygon address"
    unit                  Another token or unit     "ARB rewards", "All in EUR"
    paid                  Paid, or not to be paid   "already paid", "Do not pay", "by wire"
    status                Perhaps not yet due       "pending KYC", "DRAFT"
    transaction_hashes    A transaction's hash
    vesting               Not due all at once       "Cliff", "streamed over a year"

A title or a header speaks for many rows, so there one mention is enough. A cell is often a sentence
about something else, as "Polygon bridge audit" is, so there the subject must make up a whole
phrase, or begin it.

The patterns match a phrase's words in lower case, joined by spaces, unless a comment says not.
"""

import enum
import re
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal

import attrs

from .._values.chains import Chain
from .._values.transfer import NATIVE
from ._assets import Asset
from ._chains import ALIASES, CHAIN_WORDS, FILLER, STAGES, could_name, without_prefix
from ._words import MONTHS, UNITS, is_unit, word_set, words_of


class Place(enum.Enum):
    """Where a piece of text stands."""

    TITLE = enum.auto()
    """A title, a comment, or the header of a column that is paid from."""
    HEADER = enum.auto()
    """The header of an ignored column. "Paid?" only asks, and its cells answer."""
    CELL = enum.auto()
    NAME = enum.auto()
    """A cell that names a person or a team, who may well be called Dai or Polygon."""


@attrs.frozen
class Doubt:
    kind: str
    """One of ``WARNING_KINDS``."""
    cause: str
    """A clause that follows the text, as in "may mean that rows are paid"."""


IS_PAID = Doubt("paid", "may mean that rows are already paid, or must not be paid")
OTHER_MEANS = Doubt("paid", "may mean that rows are paid in another way")
MAY_WAIT = Doubt("status", "may mean that rows are not due now")


@attrs.frozen
class Reading:
    """What the rows were taken to pay."""

    chain: Chain
    assets: Collection[Asset]
    """It is empty if no row's token is known, and then no unit is doubted."""
    totals: Collection[Decimal] = ()
    """The figures that a total may state. It is empty if some amount is not known."""

    def pays(self, name: str) -> bool:
        """Tell whether this is the symbol or the address of an asset that some row pays."""
        token = without_prefix(name).lower()
        return not self.assets or any(
            asset.has_symbol(name) or token in (asset.token, "erc20" * (asset.token != NATIVE))
            for asset in self.assets
        )

    @property
    def asset_names(self) -> str:
        return ", ".join(map(str, self.assets))

    def other_unit(self, name: str) -> Doubt:
        return Doubt("unit", f"names {name.upper()[:42]}, which may not be {self.asset_names}")

    def other_chain(self) -> Doubt:
        return Doubt("chain", f"may name another chain than {self.chain.name}")


def _any(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words))})"


# These two match the text as it is written.
_PHRASE_END = re.compile(r"[,;:!()\[\]|\n]|\.(?!\S)|\s[-\u2013\u2014]\s")
_HASH = re.compile(r"0x[0-9a-f]{64}\b|/tx/0x", re.IGNORECASE)
_VESTING = word_set(
    "vest vests vesting vested cliff lockup unlock unlocks streamed sablier superfluid llamapay"
)
HOW_TO_PAY = FILLER | word_set(
    "on in via by with through e pay paid payment payments send transfer transfers please only "
    "instead not prefers wants to be address wallet"
)
"""The words around the subject of a whole phrase, as in "please pay on Polygon instead"."""


def mention_doubts(text: str, place: Place, reading: Reading) -> Iterator[Doubt]:
    if _HASH.search(text):
        yield Doubt("transaction_hashes", "is a transaction hash, so rows may be paid already")
    without_emails = " ".join(word for word in text.split(" ") if "@" not in word[1:])
    for phrase in _PHRASE_END.split(without_emails):
        if not (words := " ".join(words_of(phrase))):
            continue
        if place is not Place.NAME:
            yield from _chain_and_unit_doubts(phrase, words, place, reading)
        if place in (Place.TITLE, Place.CELL) and _names_other_means(words, place):
            yield OTHER_MEANS
        if place is not Place.HEADER and (doubt := _status_doubt(words, place)):
            yield doubt
        if place in (Place.TITLE, Place.HEADER) and not _VESTING.isdisjoint(words.split()):
            yield Doubt("vesting", "describes vesting, but each amount would be paid at once")


# Chains and units

_EVERYDAY_CHAINS = word_set("base arc tempo plasma")
_CHAIN_CUES = STAGES | word_set("on via network chain address addresses wallet wallets")
# Every chain here has "Ethereum addresses".
_ADDRESS_FORMAT = re.compile(r"\b(?:eth|ethereum)(?= (?:or ens )?(?:addr|wallet))")
# In "OP Mainnet" and "BNB Chain", the coin's symbol names the chain.
_COIN_AS_CHAIN = re.compile(rf"\b{_any({*ALIASES, 'bnb'})}(?= {_any(STAGES | FILLER)}\b)")
# A word in capitals is a ticker where a unit would stand. A few are tickers anywhere.
_TICKER = re.compile(
    r"(?:\b[Ii]n |\$)([A-Z]{2,6})\b|\b([A-Z]{2,6}) (?:[Tt]okens?|[Aa]irdrop)\b|\b(OP|UNI|LINK)\b"
)
_SCALE = re.compile(
    r"\b(?:in (?:percent|%|bps|k\b|000s)|percentages|(?:base|raw|atomic|smallest) units?)"
)


def _chain_and_unit_doubts(
    phrase: str, text: str, place: Place, reading: Reading
) -> Iterator[Doubt]:
    text = _ADDRESS_FORMAT.sub("", text)
    words = _COIN_AS_CHAIN.sub("", text).split()
    chains = _COIN_AS_CHAIN.findall(text) + [word for word in words if word in CHAIN_WORDS]
    tickers = {word.lower() for found in _TICKER.findall(phrase) for word in found} - MONTHS
    units = [word for word in words if is_unit(word) or word in tickers]
    is_whole_phrase = HOW_TO_PAY.union(chains, units).issuperset(words)
    if place is Place.CELL and not is_whole_phrase:
        return
    # "Base salary" names no chain, and nor does "Base" as the header beside "Bonus".
    if _CHAIN_CUES.isdisjoint(words) and (place is Place.HEADER or not is_whole_phrase):
        chains = [word for word in chains if word not in _EVERYDAY_CHAINS]
    if not could_name(chains, reading.chain):
        yield reading.other_chain()
    # The "e" of "USDC.e" makes it another token.
    units = [f"{unit}.e" if f"{unit} e " in f"{text} " else unit for unit in units]
    yield from (reading.other_unit(unit) for unit in units if not reading.pays(unit))
    if reading.assets and (scale := _SCALE.search(text)):
        yield reading.other_unit(scale[0])


# Other means of payment

MEANS = (
    "(?:wire[sd]?|ach|sepa|bacs|chaps|fedwire|eft|neft|interac|cheques?|pay ?pal|venmo|zelle"
    "|payoneer|revolut|transferwise|western union|money order|direct deposit|faster payments"
    "|off ?chain|(?:bank)?uberweisung|virement|transferencia bancaria)"
)
EVERYDAY_MEANS = "(?:checks?|cash|bank|iban|card|swift|wise|stripe|pix|upi|fiat)"
"""These have other senses, as in "please check", so they count only alone or beside a cue."""
_NAMES_MEANS = re.compile(
    rf"\b(?:{MEANS}|(?:by|via|with|through|in) {EVERYDAY_MEANS}"
    rf"|{EVERYDAY_MEANS} (?:transfer|payment|deposit)s?)\b|^{EVERYDAY_MEANS}$"
)
_MEANS_FILLER = (
    HOW_TO_PAY
    | UNITS
    | word_set("a of bank international domestic this last week month time today yesterday")
)


def _names_other_means(text: str, place: Place) -> bool:
    rest, count = _NAMES_MEANS.subn("", text)
    if not count or place is Place.TITLE:
        return count > 0
    # A date or a status does not change the subject, as in "wire sent on 3 Dec".
    return status_words(rest) <= _MEANS_FILLER | _PAID | DONE | {"due"}


# Whether a row is due

_PAID = word_set("paid sent settled disbursed transferred executed refunded bezahlt pagado paye")
NOT_PAYABLE = _PAID | word_set(
    "cancelled canceled void voided rejected declined denied withdrawn hold skip skipped exclude "
    "excluded duplicate disputed blocked superseded storniert cancelado annule"
)
DONE = word_set("done complete completed confirmed success succeeded successful processed closed")
"""Statuses that may describe either the payment or the work that it pays for."""
_UNFINISHED = word_set("draft provisional preliminary")
_STATUS_FILLER = MONTHS | word_set("already is for to be yet on payment payments payout payouts")
_PAST = rf"\b(?:on (?:[0-9]|{_any(MONTHS)}\b)|last|yesterday|earlier|already)"
_STILL_DUE = re.compile(
    rf"\b(?:not (?:yet )?(?:been )?|un ){_any(NOT_PAYABLE)}\b"  # "not yet paid"
    rf"|(?<!not )(?<!not to )\bbe {_any(_PAID)}\b"  # "to be paid"
    # "Paid in USDC" says how rows are paid, but "Paid in USDC on 1 Dec" says that they were.
    rf"|(?<!already )\b{_any(_PAID)} (?!.{{0,80}}{_PAST})"
    rf"(?:(?:to|in)$|(?:from|leave|hours|time|monthly|weekly|invoice)\b"
    rf"|(?:in|on) {_any(UNITS | CHAIN_WORDS)}\b)"
)
FORBIDS = r"\b(?:do not|don t|dont|never|not(?: to)? be) (?:pay|paid|send|sent|use)\b"
_SAYS_PAID = re.compile(
    rf"{FORBIDS}|\bon hold\b|\balready {_any(_PAID)}\b|\b(?:was|were|been) paid\b"
    # A payee may be called Skip Jones or Paid Media, so these words need a preposition.
    rf"|^{_any(NOT_PAYABLE)} (?:already|by|via|with|in|on|of|for|until|last|earlier|yesterday)\b"
)
_BEGINS_WITH_PAID = re.compile(rf"(?:\w+ly )?{_any(_PAID)}\b")
_SAYS_WAIT = re.compile(
    r"\b(?:(?:pending|awaiting|needs|failed|missing|no) (?:kyc|kyb|approval|review|sign off)"
    r"|(?:kyc|kyb|approval) (?:pending|failed|missing|incomplete|not)"
    r"|not (?:yet )?approved|unapproved)\b"
)


def status_words(text: str) -> set[str]:
    """Return the words that tell a status. A phrase such as "not yet paid" becomes "due"."""
    words = _STILL_DUE.sub("due", text).split()
    return {word for word in words if not word.isdigit()} - _STATUS_FILLER


def _status_doubt(text: str, place: Place) -> Doubt | None:
    said, text = status_words(text), _STILL_DUE.sub("due", text)
    is_title = place is Place.TITLE
    if said & NOT_PAYABLE and (is_title or said <= NOT_PAYABLE):
        return IS_PAID
    if _SAYS_PAID.search(text) or (place is Place.CELL and _BEGINS_WITH_PAID.match(text)):
        return IS_PAID
    if _SAYS_WAIT.search(text) or (is_title and said and (said <= DONE or said & _UNFINISHED)):
        return MAY_WAIT
    return None
