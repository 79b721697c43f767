"""Fuzz one target: ``python -m fuzz TARGET [libFuzzer flags] [input files]``."""

import importlib
import sys
from pathlib import Path

import atheris

TARGETS = ("replies", "transfers", "signatures", "events")


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"usage: python -m fuzz {{{','.join(TARGETS)}}} [libFuzzer flags] [inputs]")
    name, arguments = sys.argv[1], sys.argv[2:]
    with atheris.instrument_imports(include=["keeperhub_core", "h11"]):
        target = importlib.import_module(f"fuzz.{name}")

    # A corpus that no longer gets past the first check would pass for ever, and prove nothing.
    unreached = set(target.DEEP)
    for path in sorted((Path(__file__).parent / "corpus" / name).iterdir()):
        try:
            unreached -= target.check(path.read_bytes())
        except Exception as error:
            error.add_note(f"The input is {path}")
            raise
    if unreached:
        sys.exit(f"The corpus of {name} no longer reaches: {', '.join(sorted(unreached))}")

    reached = set()

    def fuzz_one(data):
        for state in sorted(target.check(data) - reached):
            reached.add(state)
            print(f"reached: {state}", file=sys.stderr)

    mutator = {"custom_mutator": target.mutate} if hasattr(target, "mutate") else {}
    atheris.Setup([sys.argv[0], *arguments], fuzz_one, **mutator)
    atheris.Fuzz()


main()
