"""Runs a campaign's trials in forked workers, and prints its table as the rows come."""

import gc
import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from . import isolation, report
from .baselines import keyed, plain
from .chain import local_chain
from .erc20 import erc20
from .scenarios import ON_CHAIN, ON_MODEL
from .sdk import sdk
from .trial import Model, run_trial

_ARMS = {"Plain retries": plain, "Stable key": keyed, "This SDK": sdk}
_CAMPAIGNS = {
    "model": (lambda: nullcontext(Model()), ON_MODEL, _ARMS),
    "chain": (local_chain, ON_CHAIN, {"AgentKit's ERC-20": erc20, **_ARMS}),
}


def run_campaign(campaign, *, only, trials, seed, workers):
    """Gives the trials in which the SDK fell short."""
    open_ledger, scenarios, arms = _CAMPAIGNS[campaign]
    failings, everything = [], defaultdict(list)
    gc.freeze()  # Walking AgentKit's objects takes a good part of a deadline.
    with (
        open_ledger() as ledger,
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool,
    ):
        print(f"\nOn the {campaign}, seed {seed}. Each cell is known / wrong / paid twice.\n")
        print(report.heading(["Fault", "Trials", *arms]), flush=True)
        for place, scenario in enumerate(scenarios):
            if only and scenario.name not in only:
                continue
            count, cells = trials or scenario.trials, []
            for name, arm in arms.items():
                # It does not go through KeeperHub, so it can meet none of the service's faults.
                if arm is erc20 and scenario.name != "lost":
                    cells.append("n/a")
                    continue
                ledger.reset()
                orders = [
                    (ledger, campaign, place, arm, f"{seed}/{scenario.name}/{number}")
                    for number in range(count)
                ]
                results = list(pool.map(_work, orders))
                everything[name] += results
                cells.append(report.score(results))
                if arm is sdk:
                    failings += report.shortfalls(scenario, results)
            print(report.line([scenario.title, f"{count:,}", *cells]), flush=True)
    print(report.kills(everything), end="", flush=True)
    return failings


def _work(order):
    ledger, campaign, place, arm, seed = order
    result = run_trial(ledger, _CAMPAIGNS[campaign][1][place], arm, seed)
    isolation.check_nothing_refused()
    return result
