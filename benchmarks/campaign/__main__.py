"""The campaign's command line."""

import argparse
import sys
import time

from . import isolation
from .scenarios import ON_CALLS, ON_CHAIN, ON_MODEL

_SCENARIOS = {"model": ON_MODEL, "calls": ON_CALLS, "chain": ON_CHAIN}


def _count(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("give a number from 1")
    return number


def _options():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.campaign",
        description="Compares clients under faults. Fails if the SDK gives a wrong verdict, pays "
        "twice, or does not know the outcome after lost replies.",
    )
    parser.add_argument("--on", nargs="+", choices=_SCENARIOS, default=["model"], help="campaigns")
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="FAULT", help="run only these rows"
    )
    parser.add_argument("--trials", type=_count, help="override the number of trials in each row")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=_count, default=12, help="trials at once (default 12)")
    options = parser.parse_args()
    names = {scenario.name: None for each in options.on for scenario in _SCENARIOS[each]}
    if not set(options.only) <= set(names):
        parser.error(f"the faults are {', '.join(names)}")
    return vars(options)


def main():
    options, start = _options(), time.monotonic()
    isolation.stay_on_loopback()
    isolation.silence_telemetry()
    from .runner import run_campaign  # This imports AgentKit, so the guards must come first.

    campaigns = options.pop("on")
    failures = [failure for each in campaigns for failure in run_campaign(each, **options)]
    isolation.check_nothing_refused()
    print(f"\nTook {time.monotonic() - start:.0f} s.")
    if failures:
        sys.exit("\n".join(["The SDK failed these trials:", *failures]))


main()
