"""Read a gateway's record of use in one call, and save it for the report."""

from __future__ import annotations

from ansible.errors import AnsibleError

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.usage_exchange import UsageAnswer, UsageRequest, unpacked
from ..plugin_utils._ansible.action import FleetAction, ModuleCrashError, Result
from ..plugin_utils._ansible.usage import READINGS
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._reports.usage import Reading
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("since",))

    def perform(self, arguments: Values) -> Result:
        try:
            answer: UsageAnswer = self.call("_usage", UsageRequest(since=arguments["since"]))
        except (FleetError, AnsibleError, ModuleCrashError) as error:
            READINGS[self.host] = Reading("unread", error=plain(str(error)))
            raise
        READINGS[self.host] = Reading(answer["gateway"], unpacked(answer["rows"]))
        return {"changed": False}
