"""Results as Markdown, and the bar that the SDK must clear."""

from collections import Counter

from .killing import PHASES


def line(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def heading(cells):
    return line(cells) + "\n" + "|---" * len(cells) + "|"


def score(results):
    """Known, wrong and double."""
    counts = (sum(getattr(each, name) for each in results) for name in ("known", "wrong", "double"))
    return " / ".join(f"{count:,}" for count in counts)


def kills(results_by_arm):
    """Where the signals landed, or nothing if there were none."""
    counts = [Counter(each.killed for each in results) for results in results_by_arm.values()]
    if not any(count[phase] for count in counts for phase in PHASES):
        return ""
    rows = (line([phase, *(count[phase] for count in counts)]) for phase in PHASES)
    return "\n".join(["", heading(["Killed", *results_by_arm]), *rows, ""])


def shortfalls(scenario, results):
    for number, result in enumerate(results):
        unknown = scenario.always_known and not result.known
        failings = {"paid twice": result.double, "wrong verdict": result.wrong, "unknown": unknown}
        if found := [words for words, happened in failings.items() if happened]:
            yield f"{scenario.name}, trial {number}: {', '.join(found)}"
