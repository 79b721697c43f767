"""Decides which column of a table holds each field, from its header and the user's choices."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import attrs

from .._values.errors import ConfigurationError
from .._values.text import quote_value
from ._chains import holds_address
from ._headers import MAX_LABEL, Role, classify_header
from ._numbers import is_amount
from ._problems import refusal
from ._text import Record
from ._words import words_of

MAX_COLUMNS = 200
FIELDS = ("recipient", "amount", "token", "reference", "chain", "token_type", "status")
"""The fields for which the user can choose a column."""

MAX_SUGGESTIONS = 4


@attrs.frozen
class Choices:
    """The columns that the user chose or ignored, each by its header or its number."""

    chosen: Mapping[Role, str]
    ignored: Collection[str]

    @classmethod
    def parse(cls, columns: Mapping[str, str], ignore: Collection[str]) -> "Choices":
        for field in columns.keys() - FIELDS:
            raise ConfigurationError(
                f"{quote_value(field)} is not a field of a payout; choose a column for one of "
                + ", ".join(FIELDS)
            )
        chosen = {Role(field): str(name) for field, name in columns.items()}
        return cls(chosen, [ignore] if isinstance(ignore, str) else list(map(str, ignore)))


@attrs.frozen
class Column:
    """One column of a table."""

    index: int
    label: str
    role: Role
    rows: Sequence[Record]

    @property
    def name(self) -> str:
        return self.label or f"column {self.index + 1}"

    @cached_property
    def values(self) -> list[str]:
        """The distinct texts of the filled cells."""
        return list(dict.fromkeys(filter(None, (row.cell(self.index) for row in self.rows))))

    @property
    def is_used(self) -> bool:
        return self.values not in ([], ["0"])

    @property
    def holds_addresses(self) -> bool:
        return any(map(holds_address, self.values))

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether at least half of the values are numbers. The rest may say "n/a" or "TBD"."""
        values = [text for text in self.values if text != "-"]
        return bool(self.values) and 2 * sum(map(is_amount, values)) >= len(values)

    @property
    def argument(self) -> str:
        """How to name this column in a command. A header that a shell might run is not used."""
        if not re.fullmatch(r"[\w(#][\w ()/.,#%?:-]{0,39}", self.label) or self.label.isdigit():
            return str(self.index + 1)
        return self.label if re.fullmatch(r"[\w/.-]+", self.label) else f'"{self.label}"'

    @property
    def ignore_flag(self) -> str:
        return f"--ignore-column {self.argument}"


def choose_flags(role: Role, choices: Sequence[Column], columns: Sequence[Column]) -> str:
    """Return the flags that would choose each of ``choices``, as alternatives."""
    labels = [column.label for column in columns]
    names = [str(c.index + 1) if labels.count(c.label) > 1 else c.argument for c in choices]
    return " or ".join(f"--column {role.value}={name}" for name in names[-MAX_SUGGESTIONS:])


def is_header(record: Record, choices: Choices) -> bool:
    """Tell whether a record's own words name both a recipient column and an amount column."""
    labels = record.filled[:MAX_COLUMNS]
    roles = set(map(classify_header, labels))
    # In a row of payments, a cell such as "3" is a value, and not the name of the third column.
    is_payment = any(map(holds_address, labels))
    names = {r: name for r, name in choices.chosen.items() if not (is_payment and name.isdigit())}
    roles.update(role for role, name in names.items() if _find_label(labels, name))
    return {Role.RECIPIENT, Role.AMOUNT} <= roles


def read_columns(header: Record, rows: Sequence[Record], choices: Choices) -> list[Column]:
    """Give each column a role, or raise ``InvalidPayouts`` if a choice does not fit the header."""
    width = max((at + 1 for at, label in enumerate(header.cells) if label), default=0)
    if width > MAX_COLUMNS:
        cause, cure = f"the file has over {MAX_COLUMNS} columns", "delete those that are not needed"
        raise refusal(cause, cure, header.line or None)
    labels = header.cells[:width]
    roles = _assign_roles(labels, choices, header.line or None)
    columns = [Column(at, labels[at], role, rows) for at, role in enumerate(roles)]
    # Beside a "Wallet" column of addresses, a "Recipient" column holds people's names.
    holds = {c.index: c.holds_addresses for c in columns if c.role is Role.RECIPIENT}
    names = {at for at in holds if any(holds.values()) and not holds[at]}
    return [attrs.evolve(c, role=Role.NOTE) if c.index in names else c for c in columns]


def _find_label(labels: Sequence[str], name: str) -> list[int]:
    """Find a header by its exact text, or else without regard to case and punctuation."""
    words = words_of(name[:MAX_LABEL])
    return [at for at, label in enumerate(labels) if label == name] or [
        at for at, label in enumerate(labels) if words and words_of(label[:MAX_LABEL]) == words
    ]


def _assign_roles(labels: Sequence[str], choices: Choices, line: int | None) -> list[Role]:
    roles = [classify_header(label) for label in labels]
    # Only Safe's files, which name their tokens, use "id" for NFTs. Elsewhere it numbers the rows.
    if not {Role.TOKEN, Role.TOKEN_TYPE} & set(roles):
        roles = [Role.UNKNOWN if role is Role.ID else role for role in roles]
    # A column that lost the choice is still checked. A second one of tokens or chains may
    # contradict the chosen one, so the user must also say that it can be ignored.
    demoted = {
        role: Role.POSSIBLE_ASSET if role in (Role.TOKEN, Role.CHAIN) else Role.NOTE
        for role in choices.chosen
    }
    roles = [demoted.get(role, role) for role in roles]
    numbers = {str(at + 1): [at] for at in range(len(labels))}
    taken: set[int] = set()
    for role, name in [*choices.chosen.items(), *((Role.IGNORED, n) for n in choices.ignored)]:
        places = _find_label(labels, name) or numbers.get(name)
        if not places:
            cause = f"the file has no column {quote_value(name)}"
            cure = f"give a column's number, or one of {', '.join(map(quote_value, labels))}"
            raise refusal(cause, cure, line)
        if taken.intersection(places):
            cause = f"the column {quote_value(name)} was chosen for two purposes"
            raise refusal(cause, "choose it only once", line)
        for at in places:
            roles[at] = role
        taken.update(places if role is not Role.IGNORED else ())
    return roles


def could_hold(role: Role, column: Column) -> bool:
    if role is Role.RECIPIENT:
        # A header such as "Pay to" is taken for an amount's, so read columns are suggested too.
        return column.role not in (Role.TOKEN, Role.IGNORED) and column.holds_addresses
    return column.role in (Role.UNKNOWN, Role.NOTE, Role.POSSIBLE_ASSET) and column.holds_numbers
