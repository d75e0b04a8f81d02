"""Note that a node's switch has failed, or say how."""

from __future__ import annotations

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.run import PROGRESS
from ..plugin_utils._settings.reader import Values


class ActionModule(FleetAction):
    _requires_connection = False
    _VALID_ARGS = frozenset(("note",))

    def perform(self, arguments: Values) -> Result:
        with PROGRESS.changing(self.host) as progress:
            progress.failure = progress.failure or "failed"
        if arguments.get("note"):
            return {"changed": False}
        if progress.failure == "unreachable":
            raise FleetError("The node became unreachable before its restart. Run the playbook again when it is back.")
        raise FleetError("The switch failed, for the reason above. The nodes of later batches were not restarted.")
