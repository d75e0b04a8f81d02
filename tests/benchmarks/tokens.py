"""Generation under our unit, against the same command line started by hand on the same node."""

import lab
from benchmarks.common import hosts
from benchmarks.pairs import ask_in_turns, fresh_pair, speedup
from lab.fleet import Node

ROUNDS = 16


def compare(unit, command):
    pairs = []
    for number in range(ROUNDS):
        with fresh_pair(unit, command, unit_first=number % 2) as pair:
            pairs += [ask_in_turns(pair, "Once upon a time", first=first) for first in (0, 1)]
    return pairs


def measure():
    with hosts(1) as fleet:
        # Both then read the same pages, so that they differ only in the unit.
        fleet.run("all", model=lab.models.SMOLLM, ctx_size=512, args={"load-mode": "mmap"}).succeeded()
        unit = Node(fleet.names[0])
        command = unit.arguments[:-1]
        yield speedup("Tokens a second", compare(unit, command), least=0.98)
        # A method that cannot see this known cost says nothing by finding none above.
        yield speedup("  Against one without flash attention", compare(unit, [*command, "-fa", "off"]), least=1.02)
