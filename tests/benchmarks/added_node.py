"""The controller's CPU time for each added node, in a run with nothing to do, from 3 to 10 nodes and from 10 to 30."""

import math
import statistics

from benchmarks.common import Figure, cost_of, hosts, ratio
from lab.fleet import Node

# Both figures are small differences between noisy times. So there are many rounds, and the short runs come more often.
ROUNDS = 20
ROUND = (3, 10, 30, 10, 3)

# The lab's hosts share the controller's CPU, and their watchdogs, which fire in bursts, would slow it.
POSTPONE_WATCHDOG = r"""
folder=/run/systemd/system/llamafleet-watchdog@.timer.d
mkdir -p $folder && printf '[Timer]\nOnActiveSec=\nOnActiveSec=1d\n' > $folder/bench.conf && systemctl daemon-reload
"""


def one_round(fleets):
    """Milliseconds for an added node: from 3 to 10, and from 10 to 30."""
    times = {size: [] for size in ROUND}
    for size in ROUND:
        times[size].append(cost_of(lambda fleet=fleets[size]: fleet.run("all", ctx_size=512)).cpu * 1e3)
    cpu = {size: statistics.mean(each) for size, each in times.items()}
    return (cpu[10] - cpu[3]) / 7, (cpu[30] - cpu[10]) / 20


def measure():
    with hosts(max(ROUND), packages=("libgomp1",)) as everyone:
        everyone.run("all", ctx_size=512).succeeded()
        for name in everyone.names:
            Node(name).sh(POSTPONE_WATCHDOG)
        assert everyone.run("all", ctx_size=512).succeeded().changed == 0
        fleets = {size: everyone.first(size) for size in ROUND}
        rounds = [one_round(fleets) for _ in range(ROUNDS)]
    few, many = map(statistics.mean, zip(*rounds, strict=True))
    yield ratio("CPU for an added node, 10 to 30 against 3 to 10", many, few, "ms", least=0.8, most=1.2)
    residuals = [second - first * many / few for first, second in rounds]
    yield Figure("The standard error of that ratio", statistics.stdev(residuals) / math.sqrt(ROUNDS) / few)
