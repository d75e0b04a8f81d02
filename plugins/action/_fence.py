"""Prove from a third host that only its head can connect to a worker."""

from __future__ import annotations

from ansible.errors import AnsibleError

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.jobs import Fence, FenceRequest
from ..module_utils._system.sockets import try_fence
from ..plugin_utils._ansible.action import FleetAction, ModuleCrashError, Result
from ..plugin_utils._ansible.run import NODE_PLANS, PROGRESS
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    """Delegated to the witness, if there is one. Otherwise, or if that cannot tell, the controller tries."""

    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        self.require_planned_hosts()
        work = NODE_PLANS[self.host].work["start_worker"]
        worker, witness = work["worker"], work["witness"]
        request = FenceRequest(head=work["head"]["address"], address=worker["address"], port=worker["port"])
        fence = self._from_witness(request) if witness else "unseen"
        if fence == "unseen":
            fence, witness = try_fence(request), "the controller"
        port = f"the worker's port {worker['address']}:{worker['port']}"
        with self.recording(PROGRESS) as progress:
            if fence == "open":
                raise FleetError(
                    f"{witness} can connect to {port}, which is as good as a shell. Only {work['head']['node']} may. "
                    "Check for address translation or a proxy between them, and for drop-ins of llamafleet@.service."
                )
            progress.worker_ready = True
        if fence == "closed":
            self.say(f"{port} is closed to {witness}, as it must be")
        else:
            self._display.warning(
                f"{self.host}: no third host reaches this address, so only the node itself has tried {port}."
            )
        return {"changed": False}

    def _from_witness(self, request: FenceRequest) -> Fence:
        try:
            fence: Fence = self.call("_fence", request)
        except (AnsibleError, ModuleCrashError, FleetError):
            self._connection._shell.tmpdir = None  # it cannot be reached to clean up
            return "unseen"
        return fence
