"""Print the fleet's status, and save it on the controller."""

from __future__ import annotations

import json
from datetime import datetime, timezone

from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.fleet import fleet_of
from ..plugin_utils._ansible.output import save
from ..plugin_utils._ansible.run import GATEWAY_PROGRESS, GATEWAYS, PROGRESS
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._fleet.plan import plan_fleet
from ..plugin_utils._plan.hosts import Node
from ..plugin_utils._plan.outcome import NodeOutcome, Progress, outcome_of
from ..plugin_utils._reports.page import status_page
from ..plugin_utils._reports.status import (
    FORMAT,
    HostStatus,
    external_status,
    status_of,
    unread,
    with_gateway,
    without_servers,
)
from ..plugin_utils._reports.status_text import part_of_the_fleet, render
from ..plugin_utils._resolve.fleet import Fleet
from ..plugin_utils._schedule.stage import FleetPlan
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        names = plain(self.variables["ansible_play_hosts_all"])
        fleet = fleet_of(self)
        plan = plan_fleet(fleet)
        running = {name: outcome_of(each, Progress()) for name, each in plan.nodes.items()}
        nodes = {name: resolved.node for name, resolved in plan.resolved.items()}
        hosts = [_status(name, fleet, plan, nodes, running) for name in names]
        left_out = sorted({*self.members(), *self.gateways()} - set(names))
        self._display.display(render(hosts) + (f"\n{part_of_the_fleet(left_out)}" if left_out else ""))
        if not self._task.check_mode:
            now, folder = datetime.now(timezone.utc), self.output_dir()
            document = {
                "format": FORMAT,
                "time": now.isoformat(timespec="seconds"),
                "left_out": left_out,
                "nodes": hosts,
            }
            save(folder / "status.json", json.dumps(document, indent=2) + "\n")
            save(folder / "status.html", status_page(hosts, now, left_out))
            self._display.display(f"\nSaved in {folder / 'status.html'} and status.json")
        return {"changed": False, "nodes": hosts, "unhealthy": [host["name"] for host in hosts if not host["healthy"]]}


def _status(
    name: str, fleet: Fleet, plan: FleetPlan, nodes: dict[str, Node], running: dict[str, NodeOutcome]
) -> HostStatus:
    if name in PROGRESS and name not in fleet.nodes and name not in fleet.externals:
        return unread(name, PROGRESS[name])
    if name in GATEWAY_PROGRESS and name not in GATEWAYS:
        return unread(name, GATEWAY_PROGRESS[name], is_node=name in fleet.nodes)
    if name in fleet.nodes:
        host = status_of(name, nodes[name], plan.nodes[name], nodes)
    elif name in fleet.externals:
        host = external_status(name, fleet.externals[name], plan.nodes.get(name))
    else:
        host = without_servers(name)
    if name not in plan.gateways:
        return host
    gateway = fleet.gateways[name]
    routes_now = plan.gateways[name].routes_after(name, gateway.state["routes"], running)
    return with_gateway(host, gateway, plan.gateways[name], routes_now)
