"""The plan of a rollback. It comes from what the node holds, so it works when the settings are what is wrong."""

from __future__ import annotations

from collections.abc import Collection

from ...module_utils._base import layout
from ...module_utils._contracts.spec import returning_spec
from .._settings.role_data import UNITS
from . import node_files, staging, switch
from .endpoints import endpoint_of, running_instances
from .result import InstancePlan, Node, NodePlan
from .spec import diff, differences


def plan_rollback(node: Node, chosen: Collection[str] | None = None) -> NodePlan:
    """`chosen` has the instances that llama_undo names on this node, if it is set."""
    plan = NodePlan(node.address, instances=running_instances(node))
    down, rolled_back = [], False
    plan.problems += [
        f"llama_undo names the instance {x}, which this node does not have."
        for x in chosen or ()
        if x not in plan.instances
    ]
    for name, found in node.state["instances"].items():
        if chosen is not None and name not in chosen:
            continue
        current, previous = found["release"], found["previous"]
        rolled_back |= bool(found["rejected"])
        if found["state"] == "stopped":
            rolled_back = True
            plan.warnings.append(f"The instance {name} is stopped, and is not rolled back. Change llama_state first.")
        elif current and previous and not found["rejected"]:  # a second rollback must not undo the first
            spec = returning_spec(current["spec"], previous["spec"])
            wanted = endpoint_of(spec, current["key_tags"] or previous["key_tags"], node, name)
            plan.instances.setdefault(name, InstancePlan()).wanted = wanted
            changes = ", ".join(differences(current["spec"], spec) or ["llama_env"])
            plan.steps.append(
                f"return the instance {name} to {', '.join(wanted.aliases)}, undoing the change of {changes}"
            )
            plan.diff.append(diff(name, current["spec"], spec))
        elif current and found["trouble"]:
            down.append(
                f"The instance {name} has nothing to return to, and does not answer. {found['trouble']['message']}"
            )
    if plan.pending:
        plan.work["previous"] = plan.pending
        plan.switch().update({"rolling_back": True, "sensible": dict.fromkeys(plan.pending, False)})
        if node_files.needs_trial(layout.UNIT_TEMPLATE, node.state):
            plan.switch()["unit"] = UNITS[layout.UNIT_TEMPLATE]
        switch.plan_bystanders(plan, list(plan.instances))
        if agent := node_files.agent_work(node.state["agents"]):
            plan.work["agent"] = agent
            plan.steps.append(staging.INSTALL_AGENT)
    elif (down or not (rolled_back or node.state["workers"])) and (chosen is None or chosen) and not plan.problems:
        plan.problems += down or ["This node has no previous release to return to."]
    return plan
