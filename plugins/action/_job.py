"""Start a job on a node, wait for it while showing its progress, or both."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.job_action import JobAction


class ActionModule(JobAction):
    _VALID_ARGS = frozenset(("start", "request", "wait", "join"))

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        name = arguments.get("join") or self.start(arguments["start"], arguments["request"])
        if not arguments.get("wait", True):
            return {"changed": False, "job": name}
        outcome = self.wait(name)
        if "error" in outcome:
            raise self.failure(outcome["error"])
        return outcome
