"""Decides which column of a table holds each field, from its header and the user's choices."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import attrs

from .._values.addresses import is_address
from .._values.chains import find_chain
from .._values.errors import ConfigurationError
from .._values.text import quote_value
from ._headers import MAX_LABEL, Role, classify_header
from ._numbers import is_number
from ._prefixes import without_prefix
from ._problems import InvalidPayouts, Problem
from ._text import Record
from ._words import NETWORKS, STATUS_WORDS, is_unit, word_set, words_of

MAX_COLUMNS = 200
FIELDS = ("recipient", "amount", "token", "reference", "chain", "token_type", "status")
"""The fields for which the user can choose a column."""

_READ_ROLES = {*map(Role, FIELDS), Role.ID}
_TOKEN_TYPES = word_set("native erc20 erc721 erc1155 nft")
_TICKER = re.compile(r"[a-z]{0,2}[A-Z]{3,6}(\.e)?")
_MAX_SUGGESTIONS = 4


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
    cells: Sequence[tuple[int, str]]
    """The line and the text of each non-empty cell."""

    @property
    def name(self) -> str:
        return self.label or f"column {self.index + 1}"

    @cached_property
    def values(self) -> list[str]:
        """The distinct texts of the cells."""
        return list(dict.fromkeys(text for _, text in self.cells))

    @property
    def holds_addresses(self) -> bool:
        return any(is_address(without_prefix(text)) for text in self.values)

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether at least half of the values are numbers. The rest may say "n/a" or "TBD"."""
        values = [text for text in self.values if text != "-"]
        return bool(self.values) and 2 * sum(map(is_number, values)) >= len(values)

    @property
    def argument(self) -> str:
        """How to name this column in a command. A header that a shell might run is not used."""
        if not re.fullmatch(r"[\w(#][\w ()/.,#%?:-]{0,39}", self.label) or self.label.isdigit():
            return str(self.index + 1)
        return self.label if re.fullmatch(r"[\w/.-]+", self.label) else f'"{self.label}"'

    @property
    def ignore_flag(self) -> str:
        return f"--ignore-column {self.argument}"


def choose_flags(role: Role, columns: Sequence[Column]) -> str:
    """Return the flags that would choose each of these columns, as alternatives."""
    labels = [column.label for column in columns]
    names = [str(c.index + 1) if labels.count(c.label) > 1 else c.argument for c in columns]
    flags = (f"--column {role.value}={name}" for name in names[-_MAX_SUGGESTIONS:] or ["HEADER"])
    return " or ".join(flags)


def is_header(record: Record, choices: Choices) -> bool:
    """Tell whether a record's own words name both a recipient column and an amount column."""
    labels = record.filled[:MAX_COLUMNS]
    roles = set(map(classify_header, labels))
    # In a row of payments, a cell such as "3" is a value, and not the name of the third column.
    is_payment = any(is_address(without_prefix(label)) for label in labels)
    names = {r: name for r, name in choices.chosen.items() if not (is_payment and name.isdigit())}
    roles.update(role for role, name in names.items() if _find_label(labels, name))
    return {Role.RECIPIENT, Role.AMOUNT} <= roles


def read_columns(
    header: Record, rows: Sequence[Record], choices: Choices, problems: list[Problem]
) -> list[Column]:
    """Give each column a role. It raises ``InvalidPayouts`` if the rows cannot be read."""

    def problem(cause: str, cure: str, value: str = "") -> Problem:
        return Problem(line=header.line or None, value=value, cause=cause, cure=cure)

    width = max(at for at, label in enumerate(header.cells) if label) + 1
    if width > MAX_COLUMNS:
        cause = f"the file has over {MAX_COLUMNS} columns"
        raise InvalidPayouts(*problems, problem(cause, "delete those that are not needed"))
    labels = header.cells[:width]
    roles = _assign_roles(labels, choices, header.line or None)
    columns = [
        Column(at, label, role, [(row.line, row.cell(at)) for row in rows if row.cell(at)])
        for at, (label, role) in enumerate(zip(labels, roles, strict=True))
    ]
    # Beside a "Wallet" column of addresses, a "Recipient" column holds people's names.
    if any(column.role is Role.RECIPIENT and column.holds_addresses for column in columns):
        columns = [
            attrs.evolve(column, role=Role.NOTE)
            if column.role is Role.RECIPIENT and not column.holds_addresses
            else column
            for column in columns
        ]
    if missing := _missing_fields(columns):
        raise InvalidPayouts(*problems, problem(*missing))
    problems.extend(problem(*each) for each in _possible_assets(columns))
    if ambiguous := [problem(*each) for each in _ambiguous_fields(columns)]:
        raise InvalidPayouts(*problems, *ambiguous)
    return columns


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
            raise InvalidPayouts(Problem(line=line, cause=cause, cure=cure))
        if taken.intersection(places):
            cause = f"the column {quote_value(name)} was chosen for two purposes"
            raise InvalidPayouts(Problem(line=line, cause=cause, cure="choose it only once"))
        for at in places:
            roles[at] = role
        taken.update(places if role is not Role.IGNORED else ())
    return roles


def _missing_fields(columns: Sequence[Column]) -> tuple[str, str] | None:
    unread = [column for column in columns if column.role not in _READ_ROLES]
    # A header such as "Pay to" is taken for an amount's, so read columns are suggested too.
    not_tokens = [column for column in columns if column.role is not Role.TOKEN]
    candidates = {
        Role.RECIPIENT: [column for column in not_tokens if column.holds_addresses],
        Role.AMOUNT: [column for column in unread if column.holds_numbers],
    }
    missing = [role for role in candidates if all(column.role is not role for column in columns)]
    if not missing:
        return None
    names = " and the ".join(role.value for role in missing)
    flags = ", and ".join(choose_flags(role, candidates[role]) for role in missing)
    return f"the file needs a header for the {names}, and has none that is known", f"add {flags}"


def _ambiguous_fields(columns: Sequence[Column]) -> Iterator[tuple[str, str, str]]:
    for role in (*map(Role, FIELDS), Role.ID):
        if len(same := [column for column in columns if column.role is role]) > 1:
            yield (
                f"more than one column could be the {role.value}",
                "rename one" if role is Role.ID else f"choose one with {choose_flags(role, same)}",
                ", ".join(column.label for column in same),
            )


def _possible_assets(columns: Sequence[Column]) -> Iterator[tuple[str, str, str]]:
    """Refuse each unread column that may say which asset or chain a row pays."""
    for column in columns:
        if column.role is Role.POSSIBLE_ASSET and column.cells:
            cause = "this column might name a token, a currency, a unit or a chain"
        elif column.role is Role.UNKNOWN and (cell := _asset_like_cell(column.values)):
            cause = (
                f"column {column.index + 1} might name a token, a currency or a chain, as it "
                f"holds {cell!r}"
            )
        else:
            continue
        checks = " or ".join(choose_flags(role, [column]) for role in (Role.TOKEN, Role.CHAIN))
        cure = f"have it checked with {checks}; if it does not matter, add {column.ignore_flag}"
        yield cause, cure, column.label


def _asset_like_cell(cells: Sequence[str]) -> str | None:
    """Return a cell that suggests that its column names assets or chains."""
    for cell in cells:
        if is_address(without_prefix(cell)):
            return cell
        if len(cell) > 42 or cell.isdigit():
            continue
        words = words_of(cell)
        if find_chain(cell) or "".join(words) in _TOKEN_TYPES:
            return cell
        named = [word for word in words if word not in ("on", "in", "one", "e")]
        if named and all(is_unit(word) or word in NETWORKS for word in named):
            return cell
    is_status = all(cell.lower() in STATUS_WORDS for cell in cells)
    if not is_status and all(map(_TICKER.fullmatch, cells)):
        return cells[0]
    # Chain ids under 100 cannot be told from counts.
    if all(map(find_chain, cells)) and any(len(cell) > 2 for cell in cells):
        return cells[0]
    return None
