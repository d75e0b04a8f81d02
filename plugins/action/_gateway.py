"""Read a gateway and plan its routes, or with `prove` wait until it reaches the nodes that answer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import FleetAction, plain
from ..plugin_utils._gateway import haproxy
from ..plugin_utils._gateway.plan import make_gateway_plan
from ..plugin_utils._gateway.routes import Route, described, distinct, route_to, servers_in_run
from ..plugin_utils._plan import node_files
from ..plugin_utils._settings.reader import NodeSettings


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("nodes", "prove"))

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._prove(arguments["prove"]) if "prove" in arguments else self._plan(arguments["nodes"])

    def _plan(self, nodes: list[str]) -> dict[str, Any]:
        given, reader = self.given()
        settings = reader.gateway(given)
        fleet = {node: self.settings_of(node)[0] for node in nodes}
        servers = [server for node in fleet.values() for server in node.instances]
        # One server that wants no key opens the gateway. The others still ask for theirs.
        keys = (
            [] if any(x.allow_anonymous and not x.api_key for x in servers) else [k for x in servers for k in x.api_key]
        )
        tags = sorted(set(map(haproxy.key_tag, keys)))
        state = self.call("_gateway", {"port": settings.gateway_port}, {"key_tags": tags})
        if not keys and not any(server.allow_anonymous for server in servers):
            reader.problems.append("The gateway would have no key. Set llama_api_key, or llama_allow_anonymous=true.")

        found = [each for node in fleet for each in self._routes_of(node, fleet[node], state["routes"])]
        routes = distinct(route for route, _answers in found)
        expected = {route["server"]: described(route) for route, answers in found if route and answers}
        plan, edition = make_gateway_plan(settings, routes, tags, state)
        plan.problems[:0], plan.warnings[:0] = reader.problems, reader.warnings
        self.announce(plan, "The gateway was not changed.")

        if "agent" in plan.work:
            plan.work["agent"]["src"] = self.offer(node_files.agent(state["python"]))
        if "files" in plan.work:
            plan.work["files"] = {name: self.offer(text.encode()) for name, text in plan.work["files"].items()}
        checking = self._task.check_mode
        return {
            "changed": checking and bool(plan.work),
            "ansible_facts": self.discovered,
            "work": {} if checking else plan.work,
            "proof": {"edition": edition, "expected": expected},
            "address": self._address_of(self.host),
            "port": settings.gateway_port,
            "tls": bool(settings.tls_cert),
            "keyed": bool(tags),
            "models": sorted({route["model"] for route in routes}),
        }

    def _routes_of(self, node: str, settings: NodeSettings, saved: list[Route]) -> Iterator[tuple[Route | None, bool]]:
        """Each route, and whether its server is known to answer. A node that was not read keeps what it had."""
        results = self.variables["hostvars"][node]
        plan = plain(results.get("_llama_plan") or {})
        if "instances" in plan:
            possible, answering = servers_in_run(plan, results.get("_service_switch") or {})
        else:
            yield from ((route, False) for route in saved if route["node"] == node)
            possible, answering = [{**vars(each), "tls": bool(each.tls_cert)} for each in settings.instances], []
        for server in possible:
            yield route_to(node, self._address_of(node), server, node == self.host), server in answering

    def _address_of(self, host: str) -> str:
        return str(plain(self.variables["hostvars"][host].get("ansible_host") or host))

    def _prove(self, proof: dict[str, Any]) -> dict[str, Any]:
        down = self.call("_gateway", proof)
        if down:
            lines = [f"The gateway does not reach {proof['expected'][name]}: {why}." for name, why in down.items()]
            fix = "Open that port to it, or set the node's ansible_host to an address that the gateway can use."
            raise FleetError("\n".join([*lines, fix]))
        return {"changed": False}
