"""What damage to a SQLite journal leads to: python -m benchmarks.damage

It flips one random bit in each of many copies of a journal of paid tasks, and exits 1 if
``JournalClient.check`` misses damage that makes a paid task look new.
"""

import argparse
import contextlib
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import JournalError, Transfer

ROWS = 40
TRANSFERS = [
    Transfer(
        task_id=f"row-{number}",
        chain="base-sepolia",
        recipient=f"0x{0xFEE7 << 144 | number:040x}",
        amount=1,
        token="USDC",
    )
    for number in range(ROWS)
]


def connect(sandbox, path):
    return KeeperHub(api_key=sandbox.api_key, base_url=sandbox.url, journal=path)


def flip_bits(sandbox, folder, copies, seed):
    with connect(sandbox, folder / "whole.db") as hub:
        for transfer in TRANSFERS:
            hub.transfer(transfer).raise_for_outcome()
    whole, chance, counts = (folder / "whole.db").read_bytes(), random.Random(seed), Counter()
    for _ in range(copies):
        data = bytearray(whole)
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        (folder / "copy.db").write_bytes(data)
        with connect(sandbox, folder / "copy.db") as hub:
            looks_new = False
            for transfer in TRANSFERS:
                with contextlib.suppress(JournalError):
                    task = hub.show(transfer.task_id)
                    looks_new |= task is None or task.state in ("held", "failed")
            try:
                reported = bool(hub.journal.check())
            except JournalError:
                reported = True
        counts.update(["reported"] * reported + ["looks_new"] * looks_new)
        counts["missed"] += looks_new and not reported
    print(
        f"Of {copies} flipped bits, the check reported {counts['reported']}. "
        f"{counts['looks_new']} made a paid task look new; it missed {counts['missed']} of those."
    )
    return counts["missed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--copies", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Sandbox(rate_limit=None) as sandbox:
        return 1 if flip_bits(sandbox, Path(folder), options.copies, options.seed) else 0


if __name__ == "__main__":
    sys.exit(main())
