"""Checks that the text under a label gives the answer that the label's question needs.

A label is a column's header, or the "Network" of "Network: Polygon". An answer is refused unless it
is known to be harmless, so this part of the check also catches words that ``_mentions`` lacks.
"""

import enum
import re
from collections.abc import Iterator
from functools import lru_cache

from ._chains import CHAIN_WORDS, names_chain
from ._headers import MAX_LABEL, Role, classify_header
from ._mentions import (
    DONE,
    EVERYDAY_MEANS,
    FORBIDS,
    HOW_TO_PAY,
    IS_PAID,
    MAY_WAIT,
    MEANS,
    NOT_PAYABLE,
    OTHER_MEANS,
    Doubt,
    Place,
    Reading,
    status_words,
)
from ._numbers import is_amount, is_number, possible_values
from ._words import UNITS, word_set, words_of


class Question(enum.Enum):
    """What a label asks. Each comment gives such labels, and then the answers that pass."""

    ASSET = enum.auto()  # "Payout currency", "Network": the token or the chain that is paid
    TOTAL = enum.auto()  # A title's "Total": what the rows add up to
    METHOD = enum.auto()  # "Payment method": onchain
    TYPE = enum.auto()  # "Payment type": "Salary", or anything but another means of payment
    PAID = enum.auto()  # "Paid?", "Date paid", "Do not pay": a no
    PERHAPS_PAID = enum.auto()  # "Total paid", "Processed": a no, but the doubt can be allowed
    APPROVED = enum.auto()  # "Approved", "Pay?": a yes or a date
    APPROVER = enum.auto()  # "Approved by": a name too
    STATUS = enum.auto()  # "Status": that the row is due
    APPROVAL_STATUS = enum.auto()  # A "Status" where some rows are "Approved": not "Pending"
    STATE = enum.auto()  # "State", "Employment status": a place, or anything that has not ended


# Labels
_LABEL_FILLER = word_set(
    "is was already has been yet on at date out y n yes no payment payout funds so far by"
)
_METHOD = re.compile(r"(?:^|\b(?:pay|payment|payout) )(?:method|via|rail)$")
_TYPE = re.compile(r"\b(?:type|mode|channel|means|form|option|method|via|zahlungsart)\b")
_OF_PAYMENT = word_set("pay paid transfer transaction disbursement remittance settlement of")
_OF_PAYEE = word_set("employment marital tax filing residency")
_OF_TOTAL = UNITS | word_set("grand amount payout payouts payment payments to pay due in")
_APPROVED = word_set("approved authorised authorized accepted eligible verified")
_GO_AHEAD = word_set("pay send include ready active payable")
_LABELLED = re.compile(r"(?<![^\W\d])([^\W\d][\w ?]{0,30})[:=](?=((?:[^:=,;|(\n]|,[0-9]){1,80}))")
# In a title, "Chain 137" means "Chain: 137". A year is no answer.
_MISSING_COLON = re.compile(r"(?<=[^\W\d]) (?!20[0-9]{2}\b)(?=[0-9])")
_LONGEST_TITLE = 2000  # Longer text is slow to search for missing colons, and is no heading.

# Answers
_ONCHAIN = word_set("crypto cryptocurrency onchain stablecoin token erc20 erc 20 keeperhub")
_NO = re.compile(r"(?i:no?|n/a|false)|[0.,\u2013\u2014 -]*")
_YES = DONE | _APPROVED | word_set("yes y x true ok passed ja oui si")
_TICKS = ("\u2611", "\u2705", "\u2713", "\u2714")
_CROSSES = ("\u2610", "\u2717", "\u274c")
_WAITING = word_set("pending awaiting open new todo tbd queued none")
_UNPAID = _WAITING | _GO_AHEAD | word_set("unpaid unsent due owed outstanding no n false")
_DUE = _UNPAID | word_set("approved accepted final ok")
_ENDED = DONE | word_set("terminated inactive suspended left")
STATUS_WORDS = NOT_PAYABLE | DONE | _DUE | word_set("yes true")


@lru_cache(maxsize=256)
def question_of(label: str) -> Question | None:
    """Return what a label asks about how a row is paid, or whether it is, if anything."""
    whole = words_of(label[:MAX_LABEL])
    words = [word for word in whole if word not in _LABEL_FILLER]
    text, known = " ".join(words), set(words)
    if not words:
        return None
    if _METHOD.search(" ".join(whole)):
        return Question.METHOD
    if known <= NOT_PAYABLE or re.match(f"{FORBIDS}|{MEANS}$", text):
        return Question.PAID
    if known & (_APPROVED | {"approval", "kyc"}) or text == "signed off":
        return Question.APPROVER if "by" in whole else Question.APPROVED
    if known & {"status", "statut", "estado"}:
        return Question.STATE if known & _OF_PAYEE else Question.STATUS
    if known & {"state", "stage"}:
        return Question.STATE
    if words[-1] in _GO_AHEAD and (len(words) == 1 or "?" in label or "ok" in known):
        return Question.APPROVED
    # "Paid hours" names a kind of hours, and "To be paid" names what is due.
    if known <= DONE or (words[-1] in NOT_PAYABLE and not known & {"not", "to"}):
        return Question.PERHAPS_PAID
    # "Expense type" is about what was bought, which may have been a card.
    rest, count = _TYPE.subn("", text)
    is_of_payment = _OF_PAYMENT.issuperset(rest.split()) or {"payment", "payout"} & set(whole)
    return Question.TYPE if count and is_of_payment else None


def says_approved(text: str) -> bool:
    return not _APPROVED.isdisjoint(words_of(text))


def inline_answers(text: str, place: Place) -> Iterator[tuple[Question, str]]:
    """Yield the question and the answer of each "Label: answer" in the text."""
    if place is Place.TITLE and len(text) <= _LONGEST_TITLE:
        for label, answer in _LABELLED.findall(_MISSING_COLON.sub(": ", text)):
            number = answer.strip().rstrip(")")
            if is_amount(number) and set(words_of(label)) - _OF_TOTAL in ({"total"}, {"sum"}):
                yield Question.TOTAL, number
            elif number.isdigit() and _asks_for_asset(label, number):
                yield Question.ASSET, number
    for label, answer in _LABELLED.findall(text) if ":" in text or "=" in text else ():
        asked = Question.ASSET if _asks_for_asset(label, answer) else question_of(label)
        if asked and answer.strip():
            yield asked, answer.strip()


def _asks_for_asset(label: str, answer: str) -> bool:
    roles = {classify_header(" ".join(words_of(label)[-count:])) for count in (1, 2)}
    return Role.CHAIN in roles or (Role.TOKEN in roles and not is_number(answer.strip()))


def answer_doubt(question: Question, answer: str, reading: Reading) -> Doubt | None:
    words = words_of(answer)
    match question:
        case Question.ASSET:
            if not answer or names_chain(answer, reading.chain) or reading.pays(answer.split()[0]):
                return None
            if answer.isdigit() or not CHAIN_WORDS.isdisjoint(words):
                return reading.other_chain()
            paid = f"{reading.asset_names} on {reading.chain.name}"
            return Doubt("unit", f"may name a token or a chain other than {paid}")
        case Question.TOTAL:
            if not reading.totals or any(n in reading.totals for n in possible_values(answer)):
                return None
            return Doubt("amount_header", "gives a total that the rows do not add up to")
        case Question.METHOD:
            others = set(words) - _ONCHAIN - CHAIN_WORDS - HOW_TO_PAY
            return None if all(map(reading.pays, others)) else OTHER_MEANS
        case Question.TYPE:
            names_means = re.search(rf"\b(?:{MEANS}|{EVERYDAY_MEANS})\b", " ".join(words))
            return OTHER_MEANS if names_means else None
    said = status_words(" ".join(words))
    if said & NOT_PAYABLE:
        return IS_PAID
    if _shows_due(question, answer, words, said):
        return None
    return IS_PAID if question is Question.PAID else MAY_WAIT


def _shows_due(question: Question, answer: str, words: list[str], said: set[str]) -> bool:
    is_no = _NO.fullmatch(answer) is not None
    # Of the symbols, only a tick approves a row. Under "Status", a cross could mean "rejected".
    could_be_yes = not is_no and (bool(words) or answer.startswith(_TICKS))
    match question:
        case Question.PAID | Question.PERHAPS_PAID:
            return is_no or answer in _CROSSES or (bool(said) and said <= _UNPAID)
        case Question.APPROVED:
            return could_be_yes and said <= _YES
        case Question.APPROVER:
            return could_be_yes and not said & _WAITING
        case Question.STATUS:
            return is_no or (bool(said) and said <= _DUE)
        case Question.APPROVAL_STATUS:
            due = _DUE if "payment" in words else _DUE - _WAITING
            return not is_no and bool(said) and said <= due
    return not said & _ENDED
