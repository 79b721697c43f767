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
from .scenarios import ON_CALLS, ON_CHAIN, ON_MODEL
from .sdk import sdk, sdk_call
from .trial import Model, ModelWithCalls, run_trial

_CLIENTS = {"Plain retries": plain, "Stable key": keyed, "This SDK": sdk}
_CAMPAIGNS = {
    "model": (lambda: nullcontext(Model()), ON_MODEL, _CLIENTS),
    "calls": (lambda: nullcontext(ModelWithCalls()), ON_CALLS, _CLIENTS | {"This SDK": sdk_call}),
    "chain": (local_chain, ON_CHAIN, {"AgentKit's ERC-20": erc20, **_CLIENTS}),
}


def run_campaign(campaign, *, only, trials, seed, workers):
    """Prints the table, and returns a description of each trial that the SDK failed."""
    open_ledger, scenarios, clients = _CAMPAIGNS[campaign]
    failures, everything = [], defaultdict(list)
    gc.freeze()  # Collecting AgentKit's objects would use up much of a call's deadline.
    with (
        open_ledger() as ledger,
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool,
    ):
        print(f"\nCampaign {campaign!r}, seed {seed}. Each cell is known / wrong / paid twice.\n")
        print(report.heading(["Fault", "Trials", *clients]), flush=True)
        for index, scenario in enumerate(scenarios):
            if only and scenario.name not in only:
                continue
            count, cells = trials or scenario.trials, []
            for name, client in clients.items():
                # This client does not use KeeperHub, so the service's faults do not apply.
                if client is erc20 and scenario.name != "lost":
                    cells.append("n/a")
                    continue
                ledger.reset()
                trials_to_run = [
                    (ledger, campaign, index, client, f"{seed}/{scenario.name}/{number}")
                    for number in range(count)
                ]
                results = list(pool.map(_run_one, trials_to_run))
                everything[name] += results
                cells.append(report.score(results))
                if name == "This SDK":
                    failures += report.failures(scenario, results)
            print(report.line([scenario.title, f"{count:,}", *cells]), flush=True)
    print(report.kills(everything), end="", flush=True)
    return failures


def _run_one(trial):
    ledger, campaign, index, client, seed = trial
    result = run_trial(ledger, _CAMPAIGNS[campaign][1][index], client, seed)
    isolation.check_nothing_refused()
    return result
