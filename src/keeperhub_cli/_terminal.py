"""Everything that the commands print or ask. No text is ever interpreted as markup."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, Literal, TextIO

import click

from keeperhub_core._shared import printable

Tone = Literal["good", "bad", "warning", "strong", "faint"] | None

_STYLES: Mapping[Tone, Mapping[str, Any]] = {
    "good": {"fg": "green", "bold": True},
    "bad": {"fg": "red", "bold": True},
    "warning": {"fg": "yellow", "bold": True},
    "strong": {"bold": True},
    "faint": {"dim": True},
}
_MAX_WIDTH = 100
# Text that a person may copy: a quoted command, or a flag with the word or quoted value after it.
_UNBREAKABLE = re.compile(r"""["`]keeperhub [^"`]*["`]|--[a-z-]+ (?:[^\s"']*(["']).*?\1|\S+)""")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
# Python counts these as printable, but they look like spaces: the Braille blank and Hangul fillers.
_OTHER_BLANKS = "\u2800\u115f\u1160\u3164\uffa0"


def escape_padding(text: str) -> str:
    """Escape every blank except a single space.

    A terminal wraps long lines. Padding could move untrusted text to the start of the next line,
    where it would look like a field of ours, such as the amount that a person is to approve.
    """
    shown, follows_blank = [], False
    for char in text:
        if char in _OTHER_BLANKS:
            shown.append(char.encode("unicode_escape").decode())
        else:
            shown.append(r"\x20" if char == " " and follows_blank else char)
        if unicodedata.category(char) not in ("Mn", "Me"):  # These marks have no width.
            follows_blank = char == " "
    return "".join(shown)


def abbreviate_addresses(text: str) -> str:
    return _ADDRESS.sub(lambda match: f"{match[0][:6]}..{match[0][-4:]}", text)


def shorten(text: str, width: int) -> str:
    """Fit text to ``width``: abbreviate its addresses, and then keep its end, where ids differ."""
    text = printable(text)
    if len(text) > width:
        text = abbreviate_addresses(text)
    return text if len(text) <= width else f"...{text[3 - width :]}"


def align(rows: Iterable[Iterable[object]]) -> list[str]:
    """Return each row as a line, with its cells in aligned columns."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _keep_words_whole(lines: Iterable[str], label: str, width: int) -> Iterator[str]:
    """Move a word that overflows its line to the left, if a terminal then need not break it."""
    for number, line in enumerate(lines):
        start = "" if number else label
        word = line.removeprefix(start).lstrip()
        if len(word) <= width < len(line):
            yield from [start] * bool(start.strip())
            line = word.rjust(min(width, len(word) + 4))
        yield line


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _discard_output(stream: IO[str]) -> None:
    """Python flushes a broken stream again at exit, and an error there changes the exit code."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class Page:
    """Writes text to one stream, or discards it if the stream is None.

    A closed pipe is ignored, so that it changes neither a payment nor the exit code.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self.is_terminal = _is_terminal(stream)
        self._stream = stream
        self._coloured = (
            self.is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )

    @property
    def width(self) -> int:
        """The columns that a line can use. Only a terminal has a limit."""
        return shutil.get_terminal_size().columns if self.is_terminal else sys.maxsize

    def write(self, text: str) -> None:
        if (stream := self._stream) is None:
            return
        try:
            encoding = stream.encoding or "utf-8"
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
        except OSError:
            self._stream = None
            _discard_output(stream)

    def line(self, text: str = "", tone: Tone = None) -> None:
        """Print text that must never be wrapped, such as a command."""
        self.write(self._styled(printable(text), tone) + "\n")

    def prose(self, text: str, tone: Tone = None, *, label: str = "", hang: bool = True) -> None:
        """Print sentences. At a terminal they wrap between words, but not inside a command.

        ``tone`` styles the label if there is one, and otherwise the text. With ``hang``, later
        lines are indented to the end of the label.
        """
        text, label = escape_padding(printable(text)), printable(label)
        lines = [label + text]
        if self.is_terminal and text.strip():
            width = min(self.width, _MAX_WIDTH)
            lines = textwrap.wrap(
                _UNBREAKABLE.sub(lambda match: match[0].replace(" ", _NO_BREAK_SPACE), text),
                width - 1,
                initial_indent=label,
                subsequent_indent=" " * len(label) * hang,
                break_long_words=False,
                break_on_hyphens=False,
            )
            lines = list(_keep_words_whole(lines, label, width))
        whole = "\n".join(lines).replace(_NO_BREAK_SPACE, " ")
        end = len(label) if label.strip() else len(whole)
        self.write(self._styled(whole[:end], tone) + whole[end:] + "\n")

    def table(self, rows: Iterable[Iterable[object]], indent: str = "  ") -> None:
        """Print aligned columns. No cell is cut or wrapped."""
        for line in align(rows):
            self.line(indent + line)

    def fields(self, fields: Mapping[str, object]) -> None:
        """Print each value beside its name, leaving out those that are None."""
        shown = {name: value for name, value in fields.items() if value is not None}
        for name, value in shown.items():
            self.prose(str(value), label=f"  {name:<{max(map(len, shown))}}  ")

    def _styled(self, text: str, tone: Tone) -> str:
        return click.style(text, **_STYLES[tone]) if tone and self._coloured else text


class Terminal:
    """A command's input and output.

    The result goes to ``out`` in words, or with ``--json`` to ``document``. Progress, questions
    and errors go to ``err``.
    """

    def __init__(self, *, json: bool) -> None:
        self.json = json
        self.err = Page(sys.stderr)
        self._stdout = Page(sys.stdout)
        self._documented = False
        self._bar: Callable[[int, str], None] | None = None

    @property
    def out(self) -> Page:
        return Page(None) if self.json else self._stdout

    @property
    def can_ask(self) -> bool:
        return _is_terminal(sys.stdin) and self.err.is_terminal

    def before_asking(self, yes: bool) -> Page:
        """Return the page on which a person will see what they are about to confirm."""
        unseen = self.json or (not yes and self.can_ask and not self._stdout.is_terminal)
        return self.err if unseen else self._stdout

    def document(self, fields: Mapping[str, object]) -> None:
        """With ``--json``, print the result. Only the first call prints anything."""
        if self.json and not self._documented:
            text = json.dumps(fields, indent=2)
            self._documented = True
            self._stdout.write(text + "\n")

    @contextlib.contextmanager
    def whole_output(self) -> Iterator[TextIO]:
        """Yield a file for a result of any size, and print it as UTF-8 if the block succeeds.

        A failure part-way then leaves nothing on stdout. Any ``OSError`` other than a closed pipe
        is raised.
        """
        with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
            yield spool
            spool.seek(0)
            self._documented = True
            with click.open_file("-", "w", encoding="utf-8") as stream:
                try:
                    shutil.copyfileobj(spool, stream)
                    stream.flush()
                except OSError as error:
                    _discard_output(stream)
                    if not isinstance(error, BrokenPipeError):
                        raise

    def ask(self, question: str) -> str:
        """Ask a question and return the answer, which is empty after Ctrl-C or Ctrl-D."""
        answer = ""
        with contextlib.suppress(KeyboardInterrupt, UnicodeError):
            self.err.write(f"\n{question} ")
            answer = sys.stdin.readline()
        if not answer.endswith("\n"):
            self.err.line()
            return ""
        return answer.strip()

    @contextlib.contextmanager
    def progress(self, total: int, unlisted: str = "") -> Iterator[Callable[[str, str], None]]:
        """Yield a function to call with each finished task's id and outcome.

        At a terminal it moves a progress bar. Otherwise it prints one line for each task whose
        outcome is not ``unlisted``. A task that is reported again is counted once.
        """
        latest: dict[str, str] = {}
        tally: Counter[str] = Counter()
        show_bar = self.err.is_terminal and total > 0
        with _bar(total) if show_bar else contextlib.nullcontext() as bar:
            self._bar = bar

            def advance(task_id: str, outcome: str) -> None:
                if earlier := latest.get(task_id):
                    tally[earlier] -= 1
                latest[task_id] = outcome
                tally[outcome] += 1
                if bar:
                    counts = ", ".join(f"{count} {word}" for word, count in tally.items() if count)
                    bar(0 if earlier else 1, counts)
                elif outcome != unlisted:
                    self.err.line(f"{len(latest)}/{total} {outcome} {task_id}")

            yield advance

    def waiting(self, why: str) -> None:
        """Say why the progress bar has stopped: the rate limit can stall it for a minute."""
        if self._bar:
            self._bar(0, printable(why))


@contextlib.contextmanager
def _bar(total: int) -> Iterator[Callable[[int, str], None]]:
    from rich import console, progress  # It is slow to import, and rarely needed.

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.BarColumn(bar_width=16),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=total)
    with bar:
        yield lambda done, words: bar.update(task, advance=done, description=words)
