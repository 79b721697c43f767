"""What is wrong with a payout file."""

import attrs

from .._values.errors import KeeperHubError
from .._values.text import quote_value

_IN_MESSAGE = 20


@attrs.frozen(kw_only=True)
class Problem:
    """One thing to mend. ``str()`` gives it as one printable line."""

    line: int | None = None
    """Counted from 1, as an editor does. None where the whole file is at fault."""
    value: str = ""
    """The file's own text, which may be long or hold control characters."""
    cause: str
    cure: str

    def __str__(self) -> str:
        where = "" if self.line is None else f"line {self.line}: "
        what = f"{quote_value(self.value)}: " if self.value and self.value not in self.cause else ""
        return f"{where}{what}{self.cause}; {self.cure}"


class InvalidPayouts(KeeperHubError, ValueError):
    """A payout file cannot be paid as it is. Nothing was sent."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(sorted(problems, key=lambda problem: problem.line or 0))
        lines = [str(problem) for problem in self.problems[:_IN_MESSAGE]]
        if len(problems) > _IN_MESSAGE:
            lines.append(f"and {len(problems) - _IN_MESSAGE} more")
        super().__init__("\n".join(lines))


class Refused(Exception):
    """A cell's fault, raised by code that does not know the cell's line."""

    def __init__(self, cause: str, cure: str) -> None:
        self.cause = cause
        self.cure = cure

    def at(self, line: int, value: str) -> Problem:
        return Problem(line=line, value=value, cause=self.cause, cure=self.cure)
