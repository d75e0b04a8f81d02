"""Give a gateway the routes to what its nodes run, and prove that it reaches the servers that answer."""

from __future__ import annotations

from ansible.errors import AnsibleError

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.routes import GatewayRequest, ProofResult, Route
from ..plugin_utils._admit.gateways import gateway_failed
from ..plugin_utils._ansible.action import FleetAction, ModuleCrashError, Result
from ..plugin_utils._ansible.run import GATEWAY_PLANS, GATEWAY_PROGRESS, GATEWAYS, NODE_PLANS, PROGRESS, outcomes
from ..plugin_utils._gateway.files import GatewayWork, configured, work_for
from ..plugin_utils._gateway.plan import NO_ROUTES
from ..plugin_utils._gateway.routes import described, proved_routes
from ..plugin_utils._plan.outcome import outcome_of
from ..plugin_utils._plan.result import needs_new_routes
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("step", "gateway"))

    def perform(self, arguments: Values) -> Result:
        if arguments["step"] == "try_node":
            return self._try_node(arguments["gateway"])
        if self._task.check_mode or self.host not in GATEWAY_PLANS:
            return {"changed": False, "work": {}}
        self.require_planned_hosts()
        gateway, settled = GATEWAYS[self.host], self.variables.get("_llama_step") != "add_routes"
        nodes = outcomes(gateway.nodes, settled=settled)
        routes = GATEWAY_PLANS[self.host].routes_after(self.host, gateway.state["routes"], nodes)
        with self.recording(GATEWAY_PROGRESS) as progress:
            progress.switched = False
            if not routes:
                raise FleetError(NO_ROUTES)
            work, edition = work_for(gateway, routes)
            if arguments["step"] == "compare":
                return {"changed": False, "work": self._for_tasks(work)}
            GATEWAYS[self.host] = configured(gateway, routes)
            # Before the switch it is enough that HAProxy has the routes: each batch is tried by itself.
            invocation = self._prove(self.host, edition, proved_routes(nodes, self.host) if settled else [])
            with GATEWAYS.changing(self.host) as proved:
                proved.state["invocation"] = invocation
            progress.switched = True
        return {"changed": False}

    def _try_node(self, gateway: str) -> Result:
        """Delegated to the gateway. The node's next task keeps its change or undoes it."""
        plan, edition = NODE_PLANS[self.host], str(GATEWAYS[gateway].state["running"])
        with PROGRESS.changing(self.host) as progress:
            try:
                self._prove(gateway, edition, proved_routes({self.host: outcome_of(plan, progress)}, gateway))
            except FleetError as error:
                progress.unreached = str(error)
            except (AnsibleError, ModuleCrashError):
                self._connection._shell.tmpdir = None  # it cannot be reached to clean up
                if needs_new_routes(plan.instances):
                    progress.unreached = gateway_failed(gateway)
        return {"changed": False}

    def _for_tasks(self, work: GatewayWork) -> Result:
        """With paths in place of texts, which hold secrets."""
        result: Result = dict(work)
        if "agent" in work:
            result["agent"] = self.offer_agent(work["agent"])
        if "files" in work:
            result["files"] = [{"src": self.offer(x.encode()), "dest": path} for path, x in work["files"].items()]
        return result

    def _prove(self, gateway: str, edition: str, routes: list[Route]) -> str:
        """Return the ID of its start."""
        expected = {route["server"]: described(route) for route in routes}
        proof: ProofResult = self.call(
            "_gateway", GatewayRequest(prove={"edition": edition, "expected": list(expected)})
        )
        if down := proof["down"]:
            lines = [f"The gateway {gateway} does not reach {expected[name]}: {why}." for name, why in down.items()]
            fix = "Open that port to it, or set the node's ansible_host to an address that the gateway can use."
            raise FleetError("\n".join([*lines, fix]))
        return proof["invocation"]
