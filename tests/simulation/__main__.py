"""Plays the histories of some seeds: python -m simulation FIRST [LAST]"""

import argparse
import os
import sys
from collections import Counter

from simulation.search import account, results_of, shrunk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int, nargs="?")
parser.add_argument("--length", type=int, default=3, help="the least number of runs after the first")
parser.add_argument("--verbose", action="store_true", help="shrink each failure, and show its last playbook's output")
options = parser.parse_args()

seeds = range(options.first, (options.last or options.first) + 1)
tally, broken = Counter(), {}
with results_of(seeds, options.length) as results:
    for seed, result in results:
        tally.update(result.events)
        if result.rule:
            broken.setdefault(result.rule, []).append(seed)
        if result.rule and options.verbose:
            result = shrunk(result)
            print(account(seed, options.length, result), result.output, "", sep="\n\n", flush=True)
if not broken:
    print("\n".join(f"{count:6} {event}" for event, count in sorted(tally.items())))
for rule, found in broken.items():
    print(f"Broken: {rule}. Seeds: {' '.join(map(str, found))}")
print(f"{len(seeds)} histories took {sum(os.times()[:4]):.0f} s of CPU time.")
sys.exit(bool(broken))
