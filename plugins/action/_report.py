"""Print one table for the fleet, and tell clients how to use it."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import FleetAction, plain
from ..plugin_utils._reports import client_files
from ..plugin_utils._reports.client_files import Fleet, Keys
from ..plugin_utils._reports.clients import Route, Server, answering, gateway_of, invitation, routes_of
from ..plugin_utils._reports.deploy import HEADINGS, keeps_old_keys, rows_of, table


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS = frozenset(("nodes", "finished"))

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        rows, old_keys, switched, servers = [], [], [], []
        steps, urls = {}, {}
        for node in arguments["nodes"]:
            results = self.variables["hostvars"][node]
            plan = results.get("_llama_plan")
            if plan:  # --limit left the others out
                staged = "releases" not in plan.get("work", {}) or "releases" in results.get("_service_releases", {})
                switch = results.get("_service_switch") or {}
                rows += rows_of(node, plan, switch, stopped=not staged)
                steps[node] = plain(plan.get("steps", []))
                switched += [node] if switch.get("changed") else []
                old_keys += [node] if keeps_old_keys(plan, switch) else []
                servers += answering(node, plain(plan), plain(switch))
        self._display.display(table([HEADINGS, *rows]))
        if switched and any(row.state == "FAILED" for row in rows):
            self._display.display(
                f"\nTo undo the switches that went through: rollback.yml --limit {','.join(switched)}"
            )
        if old_keys:
            self._display.warning(f"THE KEYS DID NOT CHANGE on {', '.join(old_keys)}. The old ones still work there.")
        if servers and arguments["finished"] and not self._task.check_mode:
            urls = self._invite(arguments["nodes"], servers)
        return {"changed": False, "fleet": {"instances": [row._asdict() for row in rows], "steps": steps, "urls": urls}}

    def _invite(self, nodes: list[str], servers: list[Server]) -> dict[str, str]:
        """Return the URL of each model."""
        hostvars = self.variables["hostvars"]
        hosts = plain(self.variables["groups"].get("llama_gateway", []))
        gateways = (gateway_of(host, plain(hostvars[host].get("_gateway_plan", {}))) for host in hosts)
        now = Fleet(servers, [each for each in gateways if each])
        routes = routes_of(*now)
        wanted = self.read_settings()[0].client_settings
        env_file = self._save(nodes, hosts, now, routes[0]) if wanted else None
        self._display.display(f"\n{invitation(routes, env_file)}")
        return {route.server.model: route.entry.url for route in routes}

    def _save(self, nodes: list[str], gateway_hosts: list[str], now: Fleet, shown: Route) -> str | None:
        """Write the clients' files, and return the env file if its key is that of the route shown."""
        listed, first_keys = [], {}
        for node in nodes:
            settings, reader = self.settings_of(node)
            if reader.problems:
                self._display.warning(f"The client settings were not written. {node}: {reader.problems[0]}")
                return None
            address = plain(self.variables["hostvars"][node].get("ansible_host", node))
            for server in settings.instances:
                listed.append(client_files.listed_server(node, address, server))
                first_keys[node, server.name] = next(iter(server.api_key), "")
        folder, keys = self.output_dir().absolute(), Keys(first_keys)
        fleet = client_files.best_known(listed, gateway_hosts, client_files.recall(folder), now)
        routes = routes_of(*fleet)
        if not routes:  # a rollback of instances that the inventory no longer lists
            return None
        client_files.save(folder, fleet, keys)
        self._display.display(f"\nSettings for OpenCode, OpenAI's SDKs and Prometheus are in {folder}")
        return str(folder / client_files.ENV_FILE) if keys.of(routes[0].server) == keys.of(shown.server) else None
