"""A first run and a no-change run with Mitogen's strategy, against Ansible's own."""

import functools
import os
from unittest import mock

from benchmarks.common import cost_of, hosts, in_turns, ratio
from lab import tools


def measure():
    options = tools.mitogen()

    def site(fleet, mitogen):
        with mock.patch.dict(os.environ, options if mitogen else {}):
            return fleet.run("all", ctx_size=512)

    with hosts(5, packages=("libgomp1",)) as fleet:
        own = cost_of(functools.partial(site, fleet, False))
    with hosts(5, packages=("libgomp1",)) as fleet:
        yield ratio("First run on 5 nodes, wall", cost_of(functools.partial(site, fleet, True)).wall, own.wall, "s")
        mitogen, own = in_turns(3, *(functools.partial(site, fleet, each) for each in (True, False)))
        yield ratio("No-change run on 5 nodes, wall", mitogen.wall, own.wall, "s")
