"""Install packages on a node or a gateway."""

from __future__ import annotations

from ..module_utils._contracts.jobs import PackageOutcome, PackageRequest
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._settings.typed import Values

BUSY = (
    "Another program is using apt or dpkg. `sudo fuser -v /var/lib/dpkg/lock-frontend /var/lib/apt/lists/lock` "
    "names it. Run again when it has ended."
)


class ActionModule(FleetAction):
    _VALID_ARGS = frozenset(("names", "start_services"))

    def perform(self, arguments: Values) -> Result:
        # Before ansible-core 2.19, a template may give a boolean as text.
        start_services = str(arguments["start_services"]).lower() == "true"
        request = PackageRequest(names=list(arguments["names"]), start_services=start_services)
        outcome: PackageOutcome = self.call("_packages", request)
        if outcome["busy"]:
            return {"failed": True, "busy": True, "msg": BUSY}
        for warning in outcome["warnings"]:
            self._display.warning(f"{self.host}: {warning}")
        return {"changed": True}
