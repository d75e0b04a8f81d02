"""A host that fails during the rollout fails its task only after the gateway's last update and the report."""

from __future__ import annotations

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.run import GATEWAY_PROGRESS, PROGRESS, failures
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS = frozenset(("note",))

    def perform(self, arguments: Values) -> Result:
        if "note" in arguments:
            with (PROGRESS if arguments["note"] == "node" else GATEWAY_PROGRESS).changing(self.host) as progress:
                progress.failure = progress.failure or "failed"
                progress.switched &= arguments["note"] == "node"
            return {"changed": False}
        raise FleetError("\n".join(failures(self.host)))
