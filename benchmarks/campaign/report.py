"""Formats results as Markdown, and lists the trials that the SDK failed."""

from collections import Counter

from .killing import PHASES


def line(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def heading(cells):
    return line(cells) + "\n" + "|---" * len(cells) + "|"


def score(results):
    """Returns one cell: the counts of known outcomes, wrong verdicts and double payments."""
    counts = (sum(getattr(each, name) for each in results) for name in ("known", "wrong", "double"))
    return " / ".join(f"{count:,}" for count in counts)


def kills(results_by_client):
    """Returns the table of the phases in which calls were killed, or "" if none was."""
    counts = [Counter(each.killed for each in results) for results in results_by_client.values()]
    if not any(count[phase] for count in counts for phase in PHASES):
        return ""
    rows = (line([phase, *(count[phase] for count in counts)]) for phase in PHASES)
    return "\n".join(["", heading(["Killed", *results_by_client]), *rows, ""])


def failures(scenario, results):
    for number, result in enumerate(results):
        unknown = scenario.always_known and not result.known
        checks = {"paid twice": result.double, "wrong verdict": result.wrong, "unknown": unknown}
        if found := [words for words, happened in checks.items() if happened]:
            yield f"{scenario.name}, trial {number}: {', '.join(found)}"
