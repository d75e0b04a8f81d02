"""Run one of the jobs in a node's plan, and show its progress."""

from __future__ import annotations

import secrets
import shlex
from collections.abc import Mapping, Sequence

from ..module_utils._base.errors import FleetError
from ..module_utils._base.words import called
from ..module_utils._contracts.probe import ProbeResult, probes_by_model
from ..plugin_utils._ansible import scratch
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.job_action import JobAction
from ..plugin_utils._ansible.run import NODE_PLANS, NODES, PROGRESS, current_run
from ..plugin_utils._fleet.jobs import request_of
from ..plugin_utils._fleet.rollout import Run
from ..plugin_utils._plan.outcome import Progress, note_outcome, outcome_of
from ..plugin_utils._plan.work import Diff
from ..plugin_utils._reports.sense import sense_warning
from ..plugin_utils._settings.typed import Values

_JOBS = {"start_worker": "switch", "end_workers": "switch"}


class ActionModule(JobAction):
    _VALID_ARGS = frozenset(("start", "wait", "join", "after_reboot"))

    def perform(self, arguments: Values) -> Result:
        self.require_planned_hosts()
        plan, run, kind = NODE_PLANS[self.host], current_run(), str(arguments.get("start", ""))
        with self.recording(PROGRESS) as progress:
            name = arguments.get("join") or self._start(kind, run, progress, bool(arguments.get("after_reboot")))
            if name is None:
                return {"changed": False}
            if not arguments.get("wait", True):
                return {"changed": False, "job": name}
            outcome = self.wait(name)
            note_outcome(progress, kind, outcome)
            if "error" in outcome:
                raise self.failure(outcome["error"], outcome.get("error_kind", ""), outcome_of(plan, progress))
            if kind == "settle" and progress.unreached:
                raise FleetError(progress.unreached)
        if kind == "switch" and outcome["changed"]:
            self._warn_of_nonsense({instance: outcome["probes"][instance] for instance in plan.pending})
        result: Result = {
            "changed": outcome["changed"],
            "held": kind == "switch" and bool(run.routing_gateways()),
            "reboot_into": outcome.get("reboot_into"),
        }
        if self._task.diff:
            running = {name: instance.command for name, instance in plan.instances.items()}
            result["diff"] = [
                _command_diff(called(name, running), running.get(name, []), command)
                for name, command in outcome.get("commands", {}).items()
            ]
        return result

    def _start(self, kind: str, run: Run, progress: Progress, after_reboot: bool) -> str | None:
        # A play of the user's own has no step that looks at this first.
        if kind == "switch" and (reason := run.why_workers_are_not_ready(self.host)):
            raise FleetError(f"{reason}\nNothing was restarted.")
        request = request_of(kind, self.host, run, scratch.once(["run"], secrets.token_hex), after_reboot)
        if request is None:
            return None
        progress.uncertain = kind in ("switch", "settle")  # the job may begin even if this call never returns
        return self.start(_JOBS.get(kind, kind), request)

    def _warn_of_nonsense(self, probes: Mapping[str, ProbeResult]) -> None:
        hardware = NODES[self.host].state["hardware"]
        for instance, result in probes.items():
            for model, probe in probes_by_model(result).items():
                if warning := sense_warning(instance, model, probe, hardware):
                    first = scratch.once(["nonsense", warning], lambda: self.host)
                    again = f"The model {model} may be producing nonsense here too, as on {first}."
                    self._display.warning(f"{self.host}: {warning if first == self.host else again}")


def _command_diff(server: str, old: Sequence[str], new: Sequence[str]) -> Diff:
    """A flag on each line."""
    before, after = (shlex.join(each).replace(" --", " \\\n  --") + "\n" if each else "" for each in (old, new))
    header = f"the command line of {server}"
    return Diff(before_header=header, after_header=header, before=before, after=after)
