"""The last look before a node switches: is this the plan's batch, and has all happened that the node relies on?"""

from __future__ import annotations

from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.run import PROGRESS, current_run
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        self.require_planned_hosts()
        reason = current_run().why_held_back(self.host)
        if reason:
            with PROGRESS.changing(self.host) as progress:
                progress.failure, progress.message = "refused", f"{reason}\nNothing was restarted."
        return {"changed": False, "goes_ahead": reason is None}
