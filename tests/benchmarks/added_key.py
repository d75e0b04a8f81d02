"""A run that adds a named key at a gateway, beside one with nothing to do."""

import statistics

from benchmarks.common import cost_of, hosts, ratio
from lab.fleet import KEY

NODES, TURNS = 6, 7


def measure():
    with hosts(NODES, packages=("libgomp1",)) as fleet:
        groups, keys = fleet.inventories[1].with_name("gateway.ini"), {"first": KEY}
        groups.write_text(f"[llama_gateway]\n{fleet.names[0]}\n")

        def site():
            return fleet.run("all", f"--inventory={groups}", ctx_size=512, api_key=keys)

        site().succeeded()
        turns = []
        for number in range(TURNS):
            keys[f"person {number}"] = f"key-{number}-0123456789abcdef"
            turns.append((cost_of(site).wall, cost_of(site).wall))
        adding, quiet = map(statistics.median, zip(*turns, strict=True))
        yield ratio(f"Adding a key on {NODES} nodes, against a quiet run", adding, quiet, "s", most=2)
