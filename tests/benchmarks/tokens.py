"""Generation under our unit, against the same command line started by hand on the same node."""

import lab
from benchmarks.common import PLAIN_PORT, hosts, ratio, speeds_in_turns, start_by_hand
from lab.fleet import Node


def measure():
    with hosts(1) as fleet:
        fleet.run("all", model=lab.models.SMOLLM, ctx_size=512).succeeded()
        unit = Node(fleet.names[0])
        speeds = speeds_in_turns(25, unit, start_by_hand(unit, unit.arguments[:-1], PLAIN_PORT))
    yield ratio("Tokens a second", *speeds, "tokens/s", least=0.98)
