"""Remove a gateway that has left its group, and then tell the nodes which gateways there are."""

from __future__ import annotations

import contextlib

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.shape import InstalledGateway, OldGatewayRequest
from ..plugin_utils._ansible.action import FleetAction, ModuleCrashError, Result
from ..plugin_utils._ansible.run import GATEWAY_PROGRESS, GATEWAYS, current_run
from ..plugin_utils._gateway.old import OldGateway, is_one_of, why_it_is_needed
from ..plugin_utils._plan.outcome import Progress
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("step",))

    def perform(self, arguments: Values) -> Result:
        if self._task.check_mode:
            return {"changed": False}
        self.require_planned_hosts()
        run = current_run()
        if arguments["step"] == "note":
            if note := run.note_for(self.host):
                with contextlib.suppress(FleetError, ModuleCrashError):  # the next run tries again
                    self.call("_old_gateway", OldGatewayRequest(note=note))
            return {"changed": False}
        old = run.rollout.reshaping.endings.get(self.host)
        if old is None:
            return {"changed": False}
        try:
            changed = self._remove(old)
        except (FleetError, AnsibleError, ModuleCrashError) as error:
            self._connection._shell.tmpdir = None  # it may not be there to clean up
            is_lost = isinstance(error, AnsibleConnectionFailure)
            advice = "\nIf this host is gone for good, take it out of the inventory." if is_lost else ""
            message = f"The old gateway at {old.url} was not removed. {error}{advice}"
            GATEWAY_PROGRESS[self.host] = Progress(failure="refused", message=message)
            return {"changed": False}
        GATEWAY_PROGRESS[self.host] = Progress(switched=True)
        return {"changed": changed}

    def _remove(self, old: OldGateway) -> bool:
        """The plan may have known it only from the nodes' notes."""
        rollout = current_run().rollout
        installed: InstalledGateway | None = self.call("_old_gateway", OldGatewayRequest())
        if installed is None or is_one_of(installed, GATEWAYS.of(rollout.gateways).values()):
            return False
        if reason := why_it_is_needed(self.host, installed, rollout.reshaping.known):
            raise FleetError(reason)
        timeout = rollout.reshaping.drain_timeout
        self.call("_old_gateway", OldGatewayRequest(drain_timeout=timeout))
        return True
