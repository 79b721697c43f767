"""Builds a row's task id from the batch name, the chain and the row's reference.

If a paid row gets a new task id, it is paid again. So each change that a spreadsheet or a typist
may make to a reference is either normalised away, or the reference is refused both before the
change and after it.
"""

import re
import unicodedata
from typing import Literal

from .._task.payment_keys import ROW_ID
from .._values.chains import Chain
from .._values.errors import ConfigurationError
from .._values.text import quote_value
from ._problems import CellError
from ._text import INVISIBLE
from ._words import MONTHS, word_set

TaskIdScheme = Literal["reference", "recipient"]

MAX_REFERENCE = 160  # With the longest batch name and chain id, the task id still fits.
_EXACT_DIGITS = 15  # A spreadsheet turns later digits into zeros.

# A batch name has no colon, which separates the parts of an id, and only one letter case.
_BATCH = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys(INVISIBLE, "")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
)
_NUMBER_OR_DATE = re.compile(r"[a-z0-9 .,:/+%$()'-]+")
_NUMBER_OR_DATE_WORDS = MONTHS | word_set("am pm mon tue wed thu fri sat sun")
_EXPONENT_OR_TIME = re.compile(r"(?<=[0-9.])e(?=[+-]?[0-9]+$)|(?<=[0-9])(t(?=[0-9]+:)|z$)")
_COMPUTED = re.compile(r"[=+@'-].*|#+|#n/?[av]|#.*!|err:[0-9]+|true|false")
# Advising only a new reference would pay a row again if saving had damaged its old one.
_RENAME = "if this batch has been run, restore the reference that it ran with; if not, "


def check_batch_name(batch: str) -> None:
    if not _BATCH.fullmatch(batch):
        raise ConfigurationError(
            f"batch: {quote_value(batch)} cannot name a batch; use up to 64 lower-case letters, "
            "digits, '.', '_' and '-', beginning with a letter or a digit, as in 'payroll-2025-12'"
        )


def task_prefix(batch: str, chain: Chain, scheme: TaskIdScheme) -> str:
    """Return the prefix that is unique to the task ids of this batch, chain and scheme."""
    return f"{batch}:{chain.id}:{'ref' if scheme == 'reference' else 'to'}:"


def batch_of(task_id: str) -> str | None:
    """Return the name of the payout batch that a task id belongs to, or None for any other id."""
    match = ROW_ID.match(task_id)
    return match["batch"] if match else None


def normalize_reference(cell: str) -> str:
    """Return the form of a reference that goes into the task id, or raise ``CellError``."""
    too_long = len(cell) > 4 * MAX_REFERENCE
    text = cell if too_long else unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    text = " ".join(text.split())
    if not text:
        raise CellError("the row has no reference", _RENAME + "give every row its own")
    if too_long or len(text) > MAX_REFERENCE:
        raise CellError(f"the reference is over {MAX_REFERENCE} characters", "shorten it")
    # Saving a file in another encoding garbles non-ASCII characters or turns them into "?".
    if not (text.isascii() and text.isprintable()) or "?" in text:
        raise CellError(
            "the reference has a character that may not survive saving in another encoding",
            _RENAME + "use unaccented letters, digits and punctuation other than '?'",
        )
    text = text.lower()
    if ROW_ID.match(text):
        raise CellError(
            "this is a whole task id, as in a results file, and as a reference it would pay again",
            "run the original payout file",
        )
    if text.isdigit() and len(number := str(int(text))) <= _EXACT_DIGITS:
        return number
    if _COMPUTED.fullmatch(text) or _is_number_or_date(text):
        raise CellError(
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
