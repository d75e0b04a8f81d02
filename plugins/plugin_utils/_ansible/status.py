"""What the reports of status.yml and support.yml both take from a run."""

from __future__ import annotations

from collections.abc import Sequence

from .._reports.status import HostStatus, unread
from .._resolve.fleet import Fleet
from .run import GATEWAY_PROGRESS, GATEWAYS, PROGRESS


def unread_hosts(names: Sequence[str], fleet: Fleet) -> dict[str, HostStatus]:
    hosts = {}
    for name in names:
        if name in PROGRESS and name not in fleet.nodes and name not in fleet.externals:
            hosts[name] = unread(name, PROGRESS[name])
        elif name in GATEWAY_PROGRESS and name not in GATEWAYS:
            hosts[name] = unread(name, GATEWAY_PROGRESS[name], is_node=name in fleet.nodes)
    return hosts
