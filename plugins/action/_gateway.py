"""Give a gateway the routes to what its nodes run, or with `prove` wait until it reaches those that answer."""

from __future__ import annotations

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.routes import GatewayRequest
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.run import GATEWAY_PLANS, GATEWAY_PROGRESS, GATEWAYS, outcomes
from ..plugin_utils._gateway.plan import NO_ROUTES, GatewayWork, configured, work_for
from ..plugin_utils._gateway.routes import described, proved_routes, routes_to
from ..plugin_utils._settings.reader import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("prove",))

    def perform(self, arguments: Values) -> Result:
        if self._task.check_mode or self.host not in GATEWAY_PLANS:
            return {"changed": False, "work": {}}
        gateway = GATEWAYS[self.host]
        nodes = outcomes(gateway.nodes)
        routes = routes_to(nodes, self.host, GATEWAY_PLANS[self.host].kept)
        with self.recording(GATEWAY_PROGRESS) as progress:
            progress.switched = False
            if not routes:
                raise FleetError(NO_ROUTES)
            work, edition = work_for(gateway, routes)
            if not arguments.get("prove"):
                return {"changed": False, "work": self._for_tasks(work)}
            GATEWAYS[self.host] = configured(gateway, routes)
            self._prove(edition, {route["server"]: described(route) for route in proved_routes(nodes, self.host)})
            progress.switched = True
        return {"changed": False}

    def _for_tasks(self, work: GatewayWork) -> Result:
        """With paths in place of texts, which hold secrets."""
        result: Result = dict(work)
        if "agent" in work:
            result["agent"] = self.offer_agent(work["agent"])
        if "files" in work:
            result["files"] = {name: self.offer(text.encode()) for name, text in work["files"].items()}
        return result

    def _prove(self, edition: str, expected: dict[str, str]) -> None:
        down: dict[str, str] = self.call(
            "_gateway", GatewayRequest(prove={"edition": edition, "expected": list(expected)})
        )
        if down:
            lines = [f"The gateway does not reach {expected[name]}: {why}." for name, why in down.items()]
            fix = "Open that port to it, or set the node's ansible_host to an address that the gateway can use."
            raise FleetError("\n".join([*lines, fix]))
