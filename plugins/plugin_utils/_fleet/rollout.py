"""A plan's steps, as far as the run has got: on which hosts each can go ahead."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.shape import FleetNote
from .._plan.outcome import ByHost, Progress
from .._plan.result import NodePlan
from .._schedule.steps import Action, Condition, Rollout
from .._schedule.workers import ending_request


class Run(NamedTuple):
    rollout: Rollout
    plans: ByHost[NodePlan]
    nodes: ByHost[Progress]
    gateways: ByHost[Progress]

    def ready_hosts(self, action: Action) -> list[list[str]]:
        """For each step with this action, its hosts without those that have dropped out."""
        steps = [[host for host in hosts if self._is_ready(host, action)] for hosts in self.rollout.hosts_of(action)]
        return [hosts for hosts in steps if hosts]

    def routing_gateways(self) -> list[str]:
        """Those that have the routes to the staged servers."""
        return [name for name in self.rollout.gateways if self.gateways[name].switched]

    def note_for(self, node: str) -> FleetNote | None:
        """Without the old gateways that are gone by now."""
        reshaping = self.rollout.reshaping
        if node not in reshaping.notes:
            return None
        gone = [
            old.address
            for host, old in reshaping.endings.items()
            if host in self.gateways and self.gateways[host].switched
        ]
        gateways = [gateway for gateway in reshaping.notes[node]["gateways"] if gateway["address"] not in gone]
        return FleetNote(name=node, gateways=gateways)

    def require_step(self, action: Action, hosts: Collection[str]) -> None:
        """Ansible chooses the hosts of a play and its batches, so a step makes sure that they are the plan's."""
        planned = self.rollout.hosts_of(action)
        if not any(set(hosts) <= set(step) for step in planned):
            expected = "; then ".join(", ".join(step) for step in planned) or "no host"
            raise FleetError(
                f"Ansible has started the step {action} on {', '.join(hosts)}, but the plan has it on {expected}. "
                "The step was not run. Please report this as a fault of the collection, with your ansible.cfg."
            )

    def why_held_back(self, node: str) -> str | None:
        """Why a staged node must not switch after all."""
        for condition in self.rollout.conditions.get(node, ()):
            if not self._holds(condition):
                return condition.refusal
        return self.why_workers_are_not_ready(node)

    def why_workers_are_not_ready(self, head: str) -> str | None:
        for name, instance in self.plans[head].instances.items():
            if not instance.wanted:
                continue
            for worker in instance.wanted.workers:
                progress = self.nodes[worker["node"]]
                if not progress.worker_ready:
                    return f"Its worker {worker['node']} is not ready, for the reason above. Fix that node first."
                ours, theirs = self.nodes[head].builds.get(name), progress.builds.get(worker["instance"])
                if ours and theirs and _commit(ours) != _commit(theirs):
                    return (
                        f"Its llama.cpp is {ours}, and that of its worker {worker['node']} is {theirs}. They must be "
                        "the same commit. Give them the same llama_version, and run lock.yml if that names a branch."
                    )
        return None

    def _is_ready(self, host: str, action: Action) -> bool:
        if action == "add_routes":
            has_switches = bool(self.ready_hosts("switch"))
            return has_switches and not self.gateways[host].failure
        if action == "set_routes":
            return not self.gateways[host].failure
        if action == "end_gateways":
            return all(self.gateways[name].switched for name in self.rollout.gateways)
        if action == "start_worker":
            head = self.plans[host].work["start_worker"]["head"]["node"]
            return self.nodes[host].staged and self.nodes[head].staged
        if action == "end_workers":
            return ending_request(host, self.plans, self.nodes) is not None
        return self.nodes[host].staged

    def _holds(self, condition: Condition) -> bool:
        hosts = self.gateways if condition.event == "routed" else self.nodes
        going = [hosts[name] for name in condition.hosts if not hosts[name].failure]
        return any(progress.staged if condition.event == "staged" else progress.switched for progress in going)


def _commit(version: str) -> str:
    """Builds of one commit differ in their numbers, and in how much of the commit they show."""
    found = re.search(r"[( ]([0-9a-f]{7})[0-9a-f]*\)", version)
    return found[1] if found else version
