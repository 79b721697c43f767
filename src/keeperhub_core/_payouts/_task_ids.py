"""A row's task id.

A new id for an old row is a second payment. So whatever a spreadsheet or a typist may do to a
reference is either folded away or refused, both before the change and after it.
"""

import re
import unicodedata
from typing import Literal

from .._values.chains import Chain
from .._values.errors import ConfigurationError
from .._values.text import quote_value
from ._problems import Refused
from ._text import INVISIBLE
from ._words import MONTHS, vocabulary

Scheme = Literal["reference", "recipient"]

MAX_REFERENCE = 160  # With the longest batch name and chain id, the task id still fits.
_EXACT_DIGITS = 15  # A spreadsheet turns later digits into zeros.

# No colon, so that an id splits one way only; no capitals, so that a name has one spelling.
_BATCH = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_TASK_ID = re.compile(r"[a-z0-9._-]+:[0-9]+:(ref|to):")
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys(INVISIBLE, "")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
)
_NUMBER_OR_DATE = re.compile(r"[a-z0-9 .,:/+%$()'-]+")
_NUMBER_OR_DATE_WORDS = MONTHS | vocabulary("am pm mon tue wed thu fri sat sun")
_EXPONENT_OR_TIME = re.compile(r"(?<=[0-9.])e(?=[+-]?[0-9]+$)|(?<=[0-9])(t(?=[0-9]+:)|z$)")
_COMPUTED = re.compile(r"[=+@'-].*|#+|#n/?[av]|#.*!|err:[0-9]+|true|false")
# The plain cure, given alone, would pay again the rows whose references were only damaged.
_RENAME = "if this batch has been run, restore the reference that it ran with; if not, "


def task_prefix(batch: str, chain: Chain, scheme: Scheme) -> str:
    """What every task id of this batch begins with, and no other batch's, chain's or scheme's."""
    if not _BATCH.fullmatch(batch):
        raise ConfigurationError(
            f"batch: {quote_value(batch)} cannot name a batch; use up to 64 lower-case "
            "letters, digits, "
            "'.', '_' and '-', beginning with a letter or a digit, such as 'payroll-2025-12'"
        )
    return f"{batch}:{chain.id}:{'ref' if scheme == 'reference' else 'to'}:"


def fold_reference(cell: str) -> str:
    """The one spelling of a reference."""
    too_long = len(cell) > 4 * MAX_REFERENCE
    text = cell if too_long else unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    text = " ".join(text.split())
    if not text:
        raise Refused("the row has no reference", _RENAME + "give every row its own")
    if too_long or len(text) > MAX_REFERENCE:
        raise Refused(f"the reference is over {MAX_REFERENCE} characters", "shorten it")
    # Opened or saved in another encoding, any other character comes back garbled or as "?".
    if not (text.isascii() and text.isprintable()) or "?" in text:
        raise Refused(
            "the reference has a character that may not survive saving in another encoding",
            _RENAME + "use unaccented letters, digits and punctuation other than '?'",
        )
    text = text.lower()
    if _TASK_ID.match(text):
        raise Refused(
            "this is a whole task id, as in a results file, and as a reference it would pay again",
            "run the original payout file",
        )
    if text.isdigit() and len(number := str(int(text))) <= _EXACT_DIGITS:
        return number
    if _COMPUTED.fullmatch(text) or _is_number_or_date(text):
        raise Refused(
            "a spreadsheet takes this reference for a number, a date or a formula, and rewrites it",
            _RENAME + "put a word in front, as in 'inv-2025-12'",
        )
    return text


def _is_number_or_date(text: str) -> bool:
    words = re.findall("[a-z]+", _EXPONENT_OR_TIME.sub(" ", text))
    return (
        _NUMBER_OR_DATE.fullmatch(text) is not None
        and _NUMBER_OR_DATE_WORDS.issuperset(words)
        and (not words or any(map(str.isdigit, text)))
    )
