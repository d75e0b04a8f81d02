"""The plan of a rollback. It comes from what the node holds, so it works when the settings are what is wrong."""

from __future__ import annotations

from typing import Any

from . import spec, staging, switch
from .deploy import unsupported
from .result import Plan


def make_rollback_plan(state: dict[str, Any]) -> Plan:
    plan = Plan(problems=unsupported(state["hardware"]))
    instances = {name: found for name, found in state.get("instances", {}).items() if found["release"]}
    down = []
    for name, found in instances.items():
        current, previous = found["release"]["spec"], found["previous"]
        # A second rollback must not undo the first.
        returning = previous and not found["rejected"]
        plan.instances[name] = switch.summary(previous["spec"] if returning else current, found)
        if returning:
            changes = spec.differences(current, previous["spec"]) or ["llama_env"]
            plan.pending.append(name)
            plan.steps.append(f"return {name} to {previous['spec']['alias']}, undoing {', '.join(changes)}")
            plan.diff.append(spec.diff(name, current, previous["spec"]))
        elif not found["probe"]:
            down.append(f"{name} has nothing to return to, and does not answer. {found['problem']}")
    if plan.pending:
        plan.serving = switch.models_served(state)
        switch.plan_bystanders(plan)
        staging.plan_agent(plan, state)
        plan.switch()["rolling_back"] = True
    elif down:
        plan.problems += down
    elif not plan.problems and not any(found["rejected"] for found in instances.values()):
        plan.problems.append("This node has no previous release to return to.")
    return plan
