"""Run one of the jobs in a node's plan, and show its progress."""

from __future__ import annotations

import secrets
import shlex
from typing import Callable, cast

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.jobs import JobRequest, ReleaseRequest, SettleRequest, SwitchRequest, TuningRequest
from ..module_utils._contracts.probe import probes_by_model
from ..plugin_utils._ansible import scratch
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.job_action import JobAction
from ..plugin_utils._ansible.run import NODE_PLANS, NODES, PROGRESS, ready_gateways, retirement_of, workers_not_ready
from ..plugin_utils._plan.outcome import Progress, note_outcome, outcome_of
from ..plugin_utils._plan.result import Diff, NodePlan
from ..plugin_utils._reports.sense import sense_warning
from ..plugin_utils._settings.typed import Values

_JOBS = {"lend": "switch", "retire": "switch"}


class ActionModule(JobAction):
    _VALID_ARGS = frozenset(("start", "wait", "join", "after_reboot"))

    def perform(self, arguments: Values) -> Result:
        plan, kind = NODE_PLANS[self.host], str(arguments.get("start", ""))
        with self.recording(PROGRESS) as progress:
            if kind == "switch" and (reason := workers_not_ready(self.host)):
                raise FleetError(f"{reason}\nNothing was restarted.")
            request = retirement_of(self.host) if kind == "retire" else _request(arguments, plan, progress)
            if request is None:
                return {"changed": False}
            name = arguments.get("join") or self.start(_JOBS.get(kind, kind), request)
            if not arguments.get("wait", True):
                return {"changed": False, "job": name}
            progress.uncertain = kind in ("switch", "settle")
            outcome = self.wait(name)
            note_outcome(progress, kind, outcome)
            if "error" in outcome:
                raise self.failure(outcome["error"], outcome_of(plan, progress))
            if kind == "settle" and progress.unreached:
                raise FleetError(progress.unreached)
        for instance in plan.pending if kind == "switch" and outcome["changed"] else []:
            for model, probe in probes_by_model(outcome["probes"][instance]).items():
                if warning := sense_warning(instance, model, probe, NODES[self.host].state["hardware"]):
                    self._display.warning(f"{self.host}: {warning}")
        running = {name: instance.command for name, instance in plan.instances.items()}
        diff = [_command_diff(name, running.get(name, []), x) for name, x in outcome.get("commands", {}).items()]
        return {
            "changed": outcome["changed"],
            "held": kind == "switch" and bool(ready_gateways()),
            "reboot_into": outcome.get("reboot_into"),
            **({"diff": diff} if self._task.diff else {}),
        }


def _request(arguments: Values, plan: NodePlan, progress: Progress) -> JobRequest:
    work, run = plan.work, scratch.once(["run"], secrets.token_hex)
    held = {"hold_for": run} if ready_gateways() else {}
    served = any(instance.probe for instance in plan.instances.values())  # or an undo would gain nothing
    own = {name: release for name, release in progress.releases.items() if name in plan.instances}
    requests: dict[str, Callable[[], JobRequest]] = {
        "engine": lambda: work["images"],
        "release": lambda: ReleaseRequest(releases=work.get("releases", []), previous=work.get("previous", [])),
        "switch": lambda: cast(SwitchRequest, {**work["switch"], "releases": own, **held}),
        "lend": lambda: _lending(work["lend"]["request"] or {}, progress),
        "settle": lambda: SettleRequest(
            run=run, instances=plan.pending, undo_because=progress.unreached if served else ""
        ),
        "proof": lambda: work["proof"],
        "tuning": lambda: TuningRequest(
            wish=work["tuning"]["request"]["wish"],
            allow_reboot=work["tuning"]["request"]["allow_reboot"] and not arguments.get("after_reboot"),
        ),
    }
    return requests[arguments["start"]]() if "start" in arguments else SwitchRequest()


def _lending(request: SwitchRequest, progress: Progress) -> SwitchRequest:
    return {**request, "releases": {x: progress.releases.get(x, known) for x, known in request["releases"].items()}}


def _command_diff(instance: str, old: list[str], new: list[str]) -> Diff:
    """A flag on each line."""
    before, after = (shlex.join(each).replace(" --", " \\\n  --") + "\n" if each else "" for each in (old, new))
    header = f"the command line of the instance {instance}"
    return Diff(before_header=header, after_header=header, before=before, after=after)
