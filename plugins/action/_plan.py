"""The first host to arrive plans for all. Each then takes its share of the work, or its refusal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.keys import key_tag
from ..plugin_utils._ansible import scratch
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.run import (
    EXTERNALS,
    GATEWAY_PLANS,
    GATEWAY_PROGRESS,
    GATEWAYS,
    LATEST,
    NODE_PLANS,
    NODES,
    PROGRESS,
    ROLLOUTS,
    STOCKS,
    VISITS,
    outcomes,
    unplanned_nodes,
)
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._fleet.plan import Fleet, aliases_of, gives_up_a_model_or_key, plan_fleet
from ..plugin_utils._plan.deploy import checkable, to_look_up
from ..plugin_utils._plan.result import SHARES, NodePlan, Plan, Work
from ..plugin_utils._reports.deploy import after_a_refusal
from ..plugin_utils._settings.scope import with_needs
from ..plugin_utils._settings.typed import Values

_FOR_TASKS = ("packages", "account", "folders", "tuning", "units", "share_agent")


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS = frozenset(("for_all",))

    def perform(self, arguments: Values) -> Result:
        if arguments.get("for_all"):
            return {"changed": False, "is_quiet": self._is_quiet()}
        visit = VISITS.get(self.host)
        if visit is None or not (visit.as_node or visit.as_gateway):
            return {"changed": False, "work": {}}  # the play ignores errors, or the tags select nothing
        with scratch.locked("plan"):
            if self.host not in (NODE_PLANS if visit.as_node else GATEWAY_PLANS):
                self._plan_for_all()
        node = NODE_PLANS[self.host] if visit.as_node else None
        plans = [*([node] if node else []), *([GATEWAY_PLANS[self.host]] if visit.as_gateway else [])]
        with (PROGRESS if node else GATEWAY_PROGRESS).changing(self.host) as progress:
            is_first, progress.taken = progress.taken is None, progress.taken or set()
            if is_first:
                for warning in dict.fromkeys(each for plan in plans for each in plan.warnings):
                    self._display.warning(f"{self.host}: {warning}")
            going = [plan for plan in plans if not plan.problems]
            if not going:
                raise FleetError(self._refusal(plans[0]))
            result = self._show(going) if is_first else {"changed": False}
            if node is None or node.problems:
                work: Result = {}
            elif self._task.check_mode:
                work = {"check": True} if is_first and node.work and checkable(node, NODES[self.host].state) else {}
            else:
                progress.staged |= not node.work.keys() & {"switch", "releases"}
                work = self._take_share(node.work, progress.taken)
                if node.lent and self.role() == "service":
                    work["retire"] = True
        # A host that is a node and a gateway goes on as the one if it is refused as the other, and fails at the end.
        for plan in (plan for plan in plans if plan.problems):
            with (PROGRESS if plan is node else GATEWAY_PROGRESS).changing(self.host) as progress:
                progress.failure, progress.message = "refused", self._refusal(plan)
            self.say(f"is refused as a {'node' if plan is node else 'gateway'}. The end of the run says why")
        return {**result, "work": work}

    def _is_quiet(self) -> bool:
        """Whether no host has anything to do. Their warnings are then given here."""
        hosts = plain(self.variables["ansible_play_hosts"])
        if any(map(to_look_up, unplanned_nodes(hosts).values())):
            return False
        self._plan_for_all()
        nodes = NODE_PLANS.of(hosts)
        plans: list[tuple[str, Plan]] = [*nodes.items(), *GATEWAY_PLANS.of(hosts).items()]
        if any(plan.steps or plan.problems for _host, plan in plans) or any(plan.work for plan in nodes.values()):
            return False
        for warning in dict.fromkeys(f"{host}: {each}" for host, plan in plans for each in plan.warnings):
            self._display.warning(warning)
        for host in [] if self._task.check_mode else nodes:
            PROGRESS[host] = replace(PROGRESS[host], staged=True)
        return True

    def _plan_for_all(self) -> None:
        hosts = plain(self.variables["ansible_play_hosts"])
        nodes = unplanned_nodes(hosts)
        gateways = GATEWAYS.of(host for host in hosts if host not in GATEWAY_PLANS)
        members = list(dict.fromkeys(node for gateway in gateways.values() for node in gateway.nodes))
        tried = GATEWAY_PROGRESS.of(plain(self.variables["ansible_play_hosts_all"]))
        # In a play of the user's own, the gateway may follow in a later play.
        expected = self.variables["groups"].get("llama_gateway", []) if "_llama_playbook" in self.variables else []
        # Evaluating the settings of other hosts is slow, and matters only where a model or a key may be going.
        unread = [x for x in members if x not in nodes] if any(map(gives_up_a_model_or_key, nodes.values())) else []
        listed = {name: self.listed(name) for name in unread}
        plan = plan_fleet(
            Fleet(
                nodes,
                gateways,
                externals=EXTERNALS.of(host for host in hosts if host not in NODE_PLANS),
                rollback=self.variables.get("_llama_playbook") == "rollback",
                lost_gateways=[name for name, progress in tried.items() if progress.failure or name not in hosts],
                skipped_gateways=[name for name in plain(expected) if name not in tried],
                unread_models={name: aliases_of(x.settings) for name, x in listed.items()},
                unread_keys={
                    name: [key_tag(key) for each in x.settings.instances for key in each.api_key]
                    for name, x in listed.items()
                    if not any(each.setting in ("llama_api_key", "llama_instances") for each in x.mistakes)
                },
                unread_workers=self.workers_of_others(nodes) if nodes else (),
                earlier_stocks=STOCKS.of(hosts),
                earlier_outcomes=outcomes(members, settled=True),
            )
        )
        for name, node_plan in plan.nodes.items():
            NODE_PLANS[name] = node_plan
        for name, node in plan.settled.items():
            if node.name:  # its jobs need the settings that it has as a worker
                NODES[name] = node
        for name, stock in plan.stocks.items():
            STOCKS[name] = stock
        for name, gateway_plan in plan.gateways.items():
            GATEWAY_PLANS[name] = gateway_plan
        ROLLOUTS[LATEST] = plan.rollout

    def _refusal(self, plan: Plan) -> str:
        ending = "The gateway was not changed."
        if isinstance(plan, NodePlan):
            node = NODES.get(self.host)
            releases = [found["release"] for found in node.state["instances"].values()] if node else []
            ending = after_a_refusal(plan, any(each and "keys" in each["other_secrets"] for each in releases))
        return "\n".join([*dict.fromkeys(plan.problems), ending])

    def _show(self, plans: Sequence[Plan]) -> Result:
        checking, steps = self._task.check_mode, list(dict.fromkeys(step for plan in plans for step in plan.steps))
        if steps:
            self.say("\n  - ".join(["would" if checking else "will", *steps]))
        diff = [each for plan in plans for each in plan.diff]
        return {"changed": checking and bool(steps), **({"diff": diff} if checking and self._task.diff else {})}

    def _take_share(self, work: Work, taken: set[str]) -> Result:
        """What the tasks need to know of the work that no role has done yet. Jobs get their requests from the plan."""
        role = self.role()
        if role is None and "_llama_playbook" not in self.variables:
            return {}  # the role `llama` by itself does none of it
        roles = ({"prerequisites", *with_needs(role)} if role else set(SHARES)) - taken
        taken |= roles
        keys = {key for each in roles for key in SHARES[each]}
        share: Result = {key: value if key in _FOR_TASKS else True for key, value in work.items() if key in keys}
        if "models" in share and "build" in roles and ROLLOUTS[LATEST].compiles:
            share["head_start"] = True
        if "lend" in share:
            share["lend"] = {"start": bool(work["lend"]["request"]), "witness": work["lend"]["witness"]}
        if "agent" in share:
            share["agent"] = self.offer_agent(work["agent"])
        return share
