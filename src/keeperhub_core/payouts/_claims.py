"""Tells whether a piece of text that is not paid from contradicts how the file was read.

Titles, comments, headers and the cells of ignored columns all pass through ``Reading.doubts``. It
looks for these subjects, each of which is a kind of doubt:

    chain                 Another chain             "Network: Polygon", "Polygon address"
    unit                  Another token or unit     "token: ARB", "All in EUR"
    paid                  Paid, or not to be paid   "already paid", "Do not pay"
    status                Perhaps not yet due       "pending KYC", "Approved: no"
    amount_header         Another sum               "Total: 99", where the rows add up to 11
    transaction_hashes    A transaction's hash
    vesting               Not due all at once       "Cliff", "streamed over a year"

The check has two parts. Text under a label, be it a column's header or the "Network" of "Network:
Polygon", must give the answer that the label's question needs. And any text is searched for the
subjects themselves. A title or a header speaks for many rows, so there one mention is enough. A
cell is often a sentence about something else, as "paid leave in May" is, so there the subject must
make up a whole phrase, or begin it.
"""

import enum
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache

import attrs

from .._values.chains import Chain
from .._values.transfer import NATIVE
from ._assets import Asset
from ._chains import ALIASES, FAMILIES, FILLER, STAGES, could_name, names_chain, without_prefix
from ._headers import MAX_LABEL, Role, classify_header
from ._numbers import is_amount, is_number, possible_values
from ._words import MONTHS, UNITS, is_unit, word_set, words_of


def _any(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words))})"


_PHRASE_END = re.compile(r"[,;:!()\[\]|\n]|\.(?!\S)|\s[-\u2013\u2014]\s")
_LABELLED = re.compile(r"(?<![^\W\d])([^\W\d][\w ?]{0,30})[:=](?=((?:[^:=,;|(\n]|,[0-9]){1,80}))")
# In a title, "Chain 137" means "Chain: 137". A year is no answer.
_MISSING_COLON = re.compile(r"(?<=[^\W\d]) (?!20[0-9]{2}\b)(?=[0-9])")
_LONGEST_TITLE = 2000
"""Longer text is slow to search for such labels, and is no heading."""
_HASH = re.compile(r"0x[0-9a-f]{64}\b|/tx/0x", re.IGNORECASE)

_CHAIN_WORDS = FAMILIES - {"bnb"} | STAGES | {"bsc"}
_EVERYDAY_WORDS = word_set("base arc tempo plasma")
_CHAIN_CUES = STAGES | word_set("on via network chain address addresses wallet wallets")
# Every chain here has "Ethereum addresses".
_ADDRESS_FORMAT = re.compile(r"\b(?:eth|ethereum)(?= (?:or ens )?(?:addr|wallet))")
_COIN_AS_CHAIN = re.compile(rf"\b{_any({*ALIASES, 'bnb'})}(?= {_any(STAGES | FILLER)}\b)")
_OTHER_UNITS = word_set(
    "arb aave crv ldo mkr grt snx pepe shib doge xrp trx busd tusd frax lusd usdg "
    "sek nok dkk pln mxn sgd hkd nzd zar ngn krw peso pesos rupees yen"
)
# A word in capitals is a ticker where a unit would stand. A few are tickers anywhere.
_TICKER = re.compile(
    r"(?:\b[Ii]n |\$)([A-Z]{2,6})\b|\b([A-Z]{2,6}) (?:[Tt]okens?|[Aa]irdrop)\b|\b(OP|UNI|LINK)\b"
)
_SCALE = re.compile(
    r"\b(?:in (?:percent|%|bps|k\b|000s)|percentages|(?:base|raw|atomic|smallest) units?)"
)
_ASSET_FILLER = FILLER | word_set(
    "on in via e pay paid send please only instead not prefers wants to be address wallet"
)

_PAID = word_set("paid sent settled disbursed transferred executed refunded bezahlt pagado paye")
_NOT_PAYABLE = _PAID | word_set(
    "cancelled canceled void voided rejected declined denied withdrawn hold skip skipped exclude "
    "excluded duplicate disputed blocked superseded storniert cancelado annule"
)
_DONE = word_set("done complete completed confirmed success succeeded successful processed closed")
"""Statuses that may describe either the payment or the work that it pays for."""
_WAITING = word_set("pending awaiting open new todo tbd queued none")
_DUE = _WAITING | word_set(
    "unpaid unsent due owed outstanding approved accepted ready payable active ok no n false"
)
STATUS_WORDS = _NOT_PAYABLE | _DONE | _DUE | word_set("yes true")
_STATUS_FILLER = MONTHS | word_set("already is for to be yet on payment payments payout payouts")
_PAST = rf"\b(?:on (?:[0-9]|{_any(MONTHS)}\b)|last|yesterday|earlier|already)"
_STILL_DUE = re.compile(
    rf"\b(?:not (?:yet )?(?:been )?|un ){_any(_NOT_PAYABLE)}\b"
    rf"|(?<!not )(?<!not to )\bbe {_any(_PAID)}\b"
    # "Paid in USDC" says how rows are paid, but "Paid in USDC on 1 Dec" says that they were.
    rf"|(?<!already )\b{_any(_PAID)} (?!.{{0,80}}{_PAST})"
    rf"(?:(?:to|in)$|(?:from|leave|hours|time|monthly|weekly|invoice)\b"
    rf"|(?:in|on) {_any(UNITS | _OTHER_UNITS | _CHAIN_WORDS)}\b)"
)
_FORBIDS = r"\b(?:do not|don t|dont|never|not(?: to)? be) (?:pay|paid|send|sent|use)\b"
_SAYS_PAID = re.compile(
    rf"{_FORBIDS}|\bon hold\b|\balready {_any(_PAID)}\b|\b(?:was|were|been) paid\b"
    # A payee may be called Skip Jones or Paid Media, so these words need a preposition.
    rf"|^{_any(_NOT_PAYABLE)} (?:already|by|via|with|in|on|of|for|until|last|earlier|yesterday)\b"
)
_BEGINS_WITH_PAID = re.compile(rf"(?:\w+ly )?{_any(_PAID)}\b")
_SAYS_WAIT = re.compile(
    r"\b(?:(?:pending|awaiting|needs|failed|missing|no) (?:kyc|kyb|approval|review|sign off)"
    r"|(?:kyc|kyb|approval) (?:pending|failed|missing|incomplete|not)"
    r"|not (?:yet )?approved|unapproved)\b"
)
_UNFINISHED = word_set("draft provisional preliminary")
_ENDED = word_set("terminated inactive suspended left")
_PERSONAL = word_set("employment marital tax filing residency")
"""What makes a status that of the payee, and not of the payment."""
_METHOD = re.compile(r"(?:^|\b(?:pay|payment|payout) )(?:method|via|rail)$")
_ONCHAIN = word_set("crypto cryptocurrency onchain stablecoin token erc20 keeperhub") | _CHAIN_WORDS
_TOTAL_FILLER = UNITS | word_set("grand amount payout payouts payment payments to pay due in")
_VESTING = word_set(
    "vest vests vesting vested cliff lockup unlock unlocks streamed sablier superfluid llamapay"
)
_NO = re.compile(r"(?i:no?|n/a|false)|[0.,\u2013\u2014 -]*")
_APPROVED = word_set("approved authorised authorized accepted eligible verified")
_YES = _DONE | _APPROVED | word_set("yes y x true ok passed ja oui si")
_TICKS = ("\u2611", "\u2705", "\u2713", "\u2714")
_GO_AHEAD = word_set("pay send include ready active payable")
_CROSSES = ("\u2610", "\u2717", "\u274c")
_QUESTION_FILLER = word_set(
    "is was already has been yet on at date out y n yes no payment payout funds so far by"
)


class Place(enum.Enum):
    """Where a piece of text stands."""

    TITLE = enum.auto()
    """A title, a comment, or the header of a column that is paid from."""
    HEADER = enum.auto()
    """The header of an ignored column. "Paid?" only asks, and its cells answer."""
    CELL = enum.auto()
    NAME = enum.auto()
    """A cell that names a person or a team, who may well be called Dai or Polygon."""


class Question(enum.Enum):
    """What a label asks about each row."""

    ASSET = enum.auto()
    """As in "Payout currency" or "Network". The answer must name the token or the chain paid."""
    METHOD = enum.auto()
    """As in "Payment method". The answer must be onchain, or the row is paid in another way."""
    TOTAL = enum.auto()
    """As in a title's "Total". The answer must be what the rows add up to."""
    PAID = enum.auto()
    """As in "Paid?", "Date paid" or "Do not pay". Any answer but a no excludes the row."""
    PERHAPS_PAID = enum.auto()
    """As in "Total paid" or "Processed", which may be about something other than this payment."""
    APPROVED = enum.auto()
    """As in "Approved" or "Pay?". Any answer but a yes may exclude the row."""
    APPROVER = enum.auto()
    """As in "Approved by", where a name is a yes."""
    STATUS = enum.auto()
    """As in "Status", where every answer should say that the row is due."""
    STATUS_OF_APPROVAL = enum.auto()
    """As in a "Status" that says "Approved" of some rows. There "Pending" awaits approval."""
    STATE = enum.auto()
    """As in "State", which may hold statuses or places, or in "Employment status"."""


@attrs.frozen
class Doubt:
    kind: str
    """One of ``WARNING_KINDS``."""
    cause: str
    """A clause that follows the text, as in "may mean that rows are paid"."""


_IS_PAID = Doubt("paid", "may mean that rows are already paid, or must not be paid")
_MAY_WAIT = Doubt("status", "may mean that rows are not due now")
_OTHER_METHOD = Doubt("paid", "may mean that rows are paid in another way")
_OTHER_TOTAL = Doubt("amount_header", "gives a total that the rows do not add up to")
_HAS_HASH = Doubt("transaction_hashes", "is a transaction hash, so rows may be paid already")
_VESTS = Doubt("vesting", "describes vesting, but each amount would be paid in full at once")


@lru_cache(maxsize=256)
def question_of(label: str) -> Question | None:
    """Return what a label asks about the status of a row, if anything."""
    words = [word for word in words_of(label[:MAX_LABEL]) if word not in _QUESTION_FILLER]
    if not words:
        return None
    if _METHOD.search(" ".join(words_of(label[:MAX_LABEL]))):
        return Question.METHOD
    if _NOT_PAYABLE.issuperset(words) or re.match(_FORBIDS, " ".join(words)):
        return Question.PAID
    if (_APPROVED | {"approval", "kyc"}).intersection(words) or words == ["signed", "off"]:
        return Question.APPROVER if "by" in words_of(label) else Question.APPROVED
    if word_set("status statut estado").intersection(words):
        return Question.STATUS if _PERSONAL.isdisjoint(words) else Question.STATE
    if word_set("state stage").intersection(words):
        return Question.STATE
    if words[-1] in _GO_AHEAD and (len(words) == 1 or "?" in label or "ok" in words):
        return Question.APPROVED
    # "Paid hours" names a kind of hours, and "To be paid" names what is due.
    ends_in_paid = words[-1] in _NOT_PAYABLE and {"not", "to"}.isdisjoint(words)
    return Question.PERHAPS_PAID if ends_in_paid or _DONE.issuperset(words) else None


def says_approved(text: str) -> bool:
    return not _APPROVED.isdisjoint(words_of(text))


def is_known_unit(word: str) -> bool:
    return is_unit(word) or word in _OTHER_UNITS


@attrs.frozen
class Reading:
    """What the rows were taken to pay."""

    chain: Chain
    assets: Collection[Asset]
    """It is empty if no row's token is known, and then no unit is doubted."""
    totals: Collection[Decimal] = ()
    """The figures that a total may state. It is empty if some amount is not known."""

    def doubts(self, text: str, place: Place, question: Question | None = None) -> Iterator[Doubt]:
        """Yield each doubt that the text raises, as an answer to ``question`` and by itself."""
        if question:
            yield from self._answer_doubts(question, text)
        for asked, answer in _inline_answers(text, place):
            yield from self._answer_doubts(asked, answer)
        if _HASH.search(text):
            yield _HAS_HASH
        without_emails = " ".join(word for word in text.split(" ") if "@" not in word[1:])
        for phrase in _PHRASE_END.split(without_emails):
            if words := words_of(phrase):
                if place is not Place.NAME:
                    yield from self._asset_doubts(phrase, words, place)
                if place is not Place.HEADER:
                    yield from _status_doubts(words, place)
                if place in (Place.TITLE, Place.HEADER) and not _VESTING.isdisjoint(words):
                    yield _VESTS

    def pays(self, name: str) -> bool:
        """Tell whether this is the symbol or the address of an asset that some row pays."""
        token = without_prefix(name).lower()
        return not self.assets or any(
            asset.has_symbol(name) or token in (asset.token, "erc20" * (asset.token != NATIVE))
            for asset in self.assets
        )

    def other_unit(self, name: str) -> Doubt:
        paid = ", ".join(map(str, self.assets))
        return Doubt("unit", f"names {name.upper()[:42]}, which may not be {paid}")

    def _other_chain(self) -> Doubt:
        return Doubt("chain", f"may name another chain than {self.chain.name}")

    def _answer_doubts(self, question: Question, text: str) -> Iterator[Doubt]:
        if question is Question.TOTAL:
            if self.totals and not any(each in self.totals for each in possible_values(text)):
                yield _OTHER_TOTAL
        elif question is Question.METHOD:
            words = set(words_of(text)) - _ONCHAIN - _ASSET_FILLER - {"transfer", "erc", "20"}
            if not all(map(self.pays, words)):
                yield _OTHER_METHOD
        elif question is not Question.ASSET:
            if doubt := _status_answer_doubt(question, text):
                yield doubt
        elif text and not (names_chain(text, self.chain) or self.pays(text.split()[0])):
            is_chain = not _CHAIN_WORDS.isdisjoint(words_of(text)) or text.isdigit()
            paid = ", ".join(map(str, self.assets))
            other = Doubt(
                "unit", f"may name a token or a chain other than {paid} on {self.chain.name}"
            )
            yield self._other_chain() if is_chain else other

    def _asset_doubts(self, phrase: str, words: Sequence[str], place: Place) -> Iterator[Doubt]:
        text = _ADDRESS_FORMAT.sub("", " ".join(words))
        # In "OP Mainnet" and "BNB Chain", the coin's symbol names the chain.
        chains, words = _COIN_AS_CHAIN.findall(text), _COIN_AS_CHAIN.sub("", text).split()
        tickers = [word.lower() for found in _TICKER.findall(phrase) for word in found if word]
        units = [w for w in words if is_known_unit(w) or (w in tickers and w not in MONTHS)]
        chains += [word for word in words if word in _CHAIN_WORDS]
        is_whole_phrase = _ASSET_FILLER.union(chains, units).issuperset(words)
        if place is Place.CELL and not is_whole_phrase:
            return
        # "Base salary" names no chain, and nor does "Base" as the header beside "Bonus".
        if _CHAIN_CUES.isdisjoint(words) and (place is Place.HEADER or not is_whole_phrase):
            chains = [word for word in chains if word not in _EVERYDAY_WORDS]
        if not could_name(chains, self.chain):
            yield self._other_chain()
        # The "e" of "USDC.e" makes it another token.
        units = [f"{unit}.e" if f"{unit} e " in f"{text} " else unit for unit in units]
        yield from (self.other_unit(unit) for unit in units if not self.pays(unit))
        if self.assets and (scale := _SCALE.search(text)):
            yield self.other_unit(scale[0])


def _inline_answers(text: str, place: Place) -> Iterator[tuple[Question, str]]:
    """Yield the question and the answer of each "Label: answer" in the text."""
    if place is Place.TITLE and len(text) <= _LONGEST_TITLE:
        for label, answer in _LABELLED.findall(_MISSING_COLON.sub(": ", text)):
            number, words = answer.strip().rstrip(")"), set(words_of(label))
            if is_amount(number) and words - _TOTAL_FILLER in ({"total"}, {"sum"}):
                yield Question.TOTAL, number
            elif number.isdigit() and _inline_question(label, number) is Question.ASSET:
                yield Question.ASSET, number
    for label, answer in _LABELLED.findall(text) if ":" in text or "=" in text else ():
        if (asked := _inline_question(label, answer)) and answer.strip():
            yield asked, answer.strip()


def _inline_question(label: str, answer: str) -> Question | None:
    words = words_of(label)
    roles = {classify_header(" ".join(words[-count:])) for count in (1, 2)}
    if Role.CHAIN in roles or (Role.TOKEN in roles and not is_number(answer.strip())):
        return Question.ASSET
    return question_of(label)


def _status_doubts(words: Sequence[str], place: Place) -> Iterator[Doubt]:
    text = _STILL_DUE.sub("_", " ".join(words))
    said = {word for word in text.split() if not word.isdigit()} - _STATUS_FILLER
    is_all_said = bool(said) and said <= _NOT_PAYABLE
    is_mentioned = place is Place.TITLE and not _NOT_PAYABLE.isdisjoint(said)
    is_unclear = bool(said) and (said <= _DONE or not _UNFINISHED.isdisjoint(said))
    is_begun = place is not Place.NAME and _BEGINS_WITH_PAID.match(text)
    if is_all_said or is_mentioned or is_begun or _SAYS_PAID.search(text):
        yield _IS_PAID
    elif _SAYS_WAIT.search(text) or (place is Place.TITLE and is_unclear):
        yield _MAY_WAIT


def _status_answer_doubt(question: Question, text: str) -> Doubt | None:
    words = _STILL_DUE.sub("due", " ".join(words_of(text))).split()
    said = {word for word in words if not word.isdigit()} - _STATUS_FILLER
    is_no = _NO.fullmatch(text) is not None
    is_due = bool(said) and said <= _DUE | {"pay", "send"}
    is_due = is_due or (question is Question.STATUS and words == ["final"])
    if question in (Question.APPROVED, Question.APPROVER):
        is_yes = said <= _YES if question is Question.APPROVED else said.isdisjoint(_WAITING)
        # A date is a yes, and so is a tick, but no other symbol.
        is_fine = is_yes and not is_no and (bool(words) or text.startswith(_TICKS))
    elif question is Question.STATUS_OF_APPROVAL:
        is_fine = is_due and not is_no and (said.isdisjoint(_WAITING) or "payment" in words)
    elif question is Question.STATE:
        is_fine = said.isdisjoint(_NOT_PAYABLE | _DONE | _ENDED)
    else:
        # Under "Status", a cross could stand for "unpaid" or for "rejected".
        is_fine = is_no or is_due or (text in _CROSSES and question is not Question.STATUS)
    if not said.isdisjoint(_NOT_PAYABLE) or (question is Question.PAID and not is_fine):
        return _IS_PAID
    return None if is_fine else _MAY_WAIT
