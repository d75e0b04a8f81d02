"""A run that finds nothing to do, with the real probe, beside the plain playbook and a ping."""

import functools

import lab
from benchmarks.common import Figure, hosts, in_turns, ratio

TURNS = {3: 5, 6: 5, 10: 3, 30: 3}
PING_TURNS = 11  # these runs are short, and differ by little


def measure():
    model = lab.models.tiny() / "tiny-F16.gguf"
    with hosts(max(TURNS), packages=("libgomp1",)) as everyone:
        everyone.plain(model).succeeded()
        everyone.run("all", ctx_size=512).succeeded()
        for size, turns in TURNS.items():
            fleet = everyone.first(size)
            site = functools.partial(fleet.run, "all", ctx_size=512)
            assert site().succeeded().changed == 0  # and the SSH connections are open
            ours, plain = in_turns(turns, site, functools.partial(fleet.plain, model))
            yield ratio(f"{size} nodes, wall, against the plain playbook", ours.wall, plain.wall, "s", most=0.5)
            yield ratio(f"{size} nodes, controller CPU, against the plain playbook", ours.cpu, plain.cpu, "s", most=0.5)
            ours, ping = in_turns(PING_TURNS, site, fleet.ping)
            yield ratio(
                f"{size} nodes, controller CPU, against a ping",
                ours.cpu,
                ping.cpu,
                "s",
                most=1.5 if size in (6, 30) else None,
            )

        fleet = everyone.first(3)
        runs = fleet.run("all", "-vvv", ctx_size=512), fleet.plain(model, "-vvv")
        ours, plain = (run.succeeded().output.count("SSH: EXEC") / 3 for run in runs)
        yield Figure("Remote calls for a node", ours, f"the plain playbook makes {plain:.0f}", least=1, most=1)
