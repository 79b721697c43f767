"""The errors and warnings that reading or planning a payout can give."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

import attrs

from .._values.errors import ConfigurationError, KeeperHubError
from .._values.text import quote_value

_MAX_PROBLEMS_SHOWN = 20
_MAX_RANGES_SHOWN = 20
_VALUES = re.compile(r"""(?<!\w)'[^']*'?|"[^"]*"?|0x\w+|[0-9][0-9.,]*""")
CURE_FLAG = re.compile(
    r"--(?P<name>round-down|(?P<takes_value>column|ignore-column|allow|sheet))"
    r"""(?(takes_value) (?:(?P<field>\w+)=)?(?P<value>"[^"]*"|[\w/.-]+))"""
)


def describe_lines(lines: Sequence[int]) -> str:
    """Write ascending line numbers briefly, as in "lines 2, 3, 7-12"."""
    ranges = []
    for _, pairs in groupby(enumerate(lines), lambda pair: pair[1] - pair[0]):
        run = [line for _, line in pairs]
        ranges.append(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)))
    text = ", ".join(ranges[:_MAX_RANGES_SHOWN])
    if len(ranges) > _MAX_RANGES_SHOWN:
        text += f" and others ({len(lines):,} in all)"
    return f"line{'s' * (len(lines) > 1)} {text}"


@attrs.frozen(kw_only=True)
class Problem:
    """One mistake in a payout file. ``str()`` gives it as one printable line."""

    line: int | None = None
    """Counted from 1, as an editor does. It is None if the problem concerns the whole file."""
    value: str = ""
    """The file's own text on that line, which may be long or hold control characters."""
    cause: str
    cure: str
    lines: tuple[int, ...] = attrs.field()
    """Every line that has this problem, beginning with ``line``."""

    @lines.default
    def _own_line(self) -> tuple[int, ...]:
        return () if self.line is None else (self.line,)

    def __str__(self) -> str:
        where = "" if self.line is None else f"line {self.line}: "
        if len(self.lines) > 1:
            where = f"{describe_lines(self.lines)} have the same problem. On {where}"
        what = f"{quote_value(self.value)}: " if self.value and self.value not in self.cause else ""
        return f"{where}{what}{self.cause}; {self.cure}"


def _merge_similar(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Merge the problems on different lines whose texts differ only in the values quoted."""
    groups: list[list[Problem]] = []
    latest: dict[str, list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: problem.line or 0):
        kind = _VALUES.sub("", f"{problem.cause}; {problem.cure}")
        if kind not in latest or latest[kind][-1].line == problem.line:
            latest[kind] = []
            groups.append(latest[kind])
        latest[kind].append(problem)
    return tuple(
        attrs.evolve(group[0], lines=tuple(sorted({n for each in group for n in each.lines})))
        for group in groups
    )


def _in_python(cures: Iterable[str]) -> str:
    """Say which argument of ``Payout.prepare`` stands for each flag in these cures."""
    arguments = {}
    for flag in CURE_FLAG.finditer("\n".join(cures)):
        name, field, value = flag["name"], flag["field"], (flag["value"] or "").strip('"')
        arguments[flag[0]] = {
            "column": f'columns={{"{field}": "{value}"}}',
            "ignore-column": f'ignore_columns=["{value}"]',
            "allow": f'allow=["{value}"]',
            "sheet": f'sheet="{value}"',
        }.get(name, f"{name.replace('-', '_')}=True")
    return ", and ".join(f"{flag} is {argument}" for flag, argument in arguments.items())


class InvalidPayouts(KeeperHubError, ValueError):
    """A payout file cannot be paid as it is. Nothing was sent.

    Attributes:
        problems: Every problem, in the order of the lines. Rows with the same mistake share one.
    """

    def __init__(self, *problems: Problem) -> None:
        self.problems = _merge_similar(problems)
        lines = [str(problem) for problem in self.problems[:_MAX_PROBLEMS_SHOWN]]
        if len(self.problems) > _MAX_PROBLEMS_SHOWN:
            lines.append(f"and {len(self.problems) - _MAX_PROBLEMS_SHOWN} more")
        if arguments := _in_python(problem.cure for problem in self.problems):
            lines.append(f"In Python, {arguments}.")
        super().__init__("\n".join(lines))


def refusal(cause: str, cure: str, line: int | None = None) -> InvalidPayouts:
    """Make the error for a problem that stops the reading at once."""
    return InvalidPayouts(Problem(line=line, cause=cause, cure=cure))


class PayoutRefused(KeeperHubError):
    """A readable file was refused, because paying it would be a mistake. Nothing was sent.

    Attributes:
        kind: Why, as a word for programs, such as ``reference_changed``.
        more: Further facts as JSON types, such as the ``lines`` that are affected.
    """

    def __init__(self, kind: str, message: str, **more: object) -> None:
        super().__init__(f"Nothing was sent: {message}")
        self.kind = kind
        self.more = more


WARNING_KINDS = (
    *("chain", "unit", "paid", "vesting", "base_units", "no_limits"),
    *("schedule", "transaction_hashes", "status", "amount_header"),
    *("repeats_batch", "missing", "other_chain", "edited", "blocked"),
    *("insufficient_balance", "daily_cap", "transfer_cap", "unchecked"),
    *("paused", "over_budget"),
)
"""Every ``PlanWarning.kind``. docs/guides/payouts.md explains them."""


def parse_kinds(kinds: Collection[str]) -> frozenset[str]:
    parsed = frozenset([kinds] if isinstance(kinds, str) else kinds)
    for kind in parsed.difference(WARNING_KINDS):
        raise ConfigurationError(f"{kind!r} is not one of {', '.join(WARNING_KINDS)}")
    return parsed


@attrs.frozen
class PlanWarning:
    """Something that a person should consider before the run. It does not stop the run."""

    kind: str = attrs.field(validator=attrs.validators.in_(WARNING_KINDS))
    message: str
    details: tuple[str, ...] = ()


class CellError(Exception):
    """A mistake in one cell. The reader adds the line number, and turns it into a ``Problem``."""

    def __init__(self, cause: str, cure: str) -> None:
        self.cause = cause
        self.cure = cure

    def at(self, line: int | None, value: str) -> Problem:
        return Problem(line=line, value=value, cause=self.cause, cure=self.cure)


class RowError(CellError):
    """A cell casts doubt on its whole row, even if nothing is paid from its column."""
