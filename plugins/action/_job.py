"""Run one of the jobs in a node's plan, and show its progress."""

from __future__ import annotations

import shlex
from typing import Callable, cast

from ..module_utils._contracts.jobs import JobRequest, ReleaseRequest, SwitchRequest, TuningRequest
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.job_action import JobAction
from ..plugin_utils._ansible.run import NODE_PLANS, PROGRESS
from ..plugin_utils._plan.outcome import Progress
from ..plugin_utils._plan.result import Diff, Work
from ..plugin_utils._settings.reader import Values


class ActionModule(JobAction):
    _VALID_ARGS = frozenset(("start", "wait", "join", "after_reboot"))

    def perform(self, arguments: Values) -> Result:
        plan, kind = NODE_PLANS[self.host], arguments.get("start", "")
        with self.recording(PROGRESS) as progress:
            name = arguments.get("join") or self.start(kind, _request(arguments, plan.work, progress))
            if not arguments.get("wait", True):
                return {"changed": False, "job": name}
            outcome = self.wait(name)
            if "error" in outcome:
                raise self.failure(outcome["error"])
            progress.probes.update(outcome.get("probes", {}))
            if kind == "release":
                progress.staged, progress.releases = True, outcome["releases"]
            elif kind == "switch":
                progress.switched, progress.restarted, progress.failure = True, outcome["changed"], None
        diff = [_command_diff(name, plan.instances[name].command, x) for name, x in outcome.get("commands", {}).items()]
        return {
            "changed": outcome["changed"],
            "reboot_into": outcome.get("reboot_into"),
            **({"diff": diff} if self._task.diff else {}),
        }


def _request(arguments: Values, work: Work, progress: Progress) -> JobRequest:
    requests: dict[str, Callable[[], JobRequest]] = {
        "engine": lambda: work["images"],
        "release": lambda: ReleaseRequest(releases=work.get("releases", []), previous=work.get("previous", [])),
        "switch": lambda: cast(SwitchRequest, {**work["switch"], "releases": progress.releases}),
        "proof": lambda: work["proof"],
        "tuning": lambda: TuningRequest(
            wish=work["tuning"]["request"]["wish"],
            allow_reboot=work["tuning"]["request"]["allow_reboot"] and not arguments.get("after_reboot"),
        ),
    }
    return requests[arguments["start"]]()


def _command_diff(instance: str, old: list[str], new: list[str]) -> Diff:
    """A flag on each line."""
    before, after = (shlex.join(each).replace(" --", " \\\n  --") + "\n" if each else "" for each in (old, new))
    header = f"the command line of the instance {instance}"
    return Diff(before_header=header, after_header=header, before=before, after=after)
