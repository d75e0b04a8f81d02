"""In check mode, have the node's engine check the command lines that the plan would give it."""

from __future__ import annotations

from ..module_utils._contracts.jobs import ReleaseRequest
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.run import NODE_PLANS, NODES, PROGRAMS, PROGRESS
from ..plugin_utils._fleet.jobs import checkable
from ..plugin_utils._settings.secrets import for_job
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        node = NODES[self.host]
        request = ReleaseRequest(releases=checkable(NODE_PLANS[self.host], node.state))
        with self.recording(PROGRESS, "refused"):
            self.call("_check", request, for_job("release", PROGRAMS[self.host]))
        return {"changed": False}
