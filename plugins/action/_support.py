"""Ask a host for what a bug report needs beyond its state, and save that for the report."""

from __future__ import annotations

from ansible.errors import AnsibleError

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import FleetAction, ModuleCrashError, Result
from ..plugin_utils._ansible.run import NODES
from ..plugin_utils._ansible.support import DETAILS
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._reports.support import request_for
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        if self.read_settings()[0].is_external and self.host not in self.gateways():
            return {"changed": False}  # we have no login there
        try:
            DETAILS[self.host] = self.call("_support", request_for(NODES.get(self.host)))
        except (FleetError, AnsibleError, ModuleCrashError) as error:
            DETAILS[self.host] = plain(str(error))
            raise
        return {"changed": False}
