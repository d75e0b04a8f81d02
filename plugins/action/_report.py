"""Print one table for the fleet, and tell clients how to use it."""

from __future__ import annotations

from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.output import save_client_files
from ..plugin_utils._ansible.run import GATEWAY_PROGRESS, GATEWAYS, NODE_PLANS, NODES, PROGRESS, outcomes
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._plan.outcome import Failure, NodeOutcome
from ..plugin_utils._reports import client_files
from ..plugin_utils._reports.client_files import Keys, Known
from ..plugin_utils._reports.clients import Route, Server, answering, gateway_of, invitation, routes_of
from ..plugin_utils._reports.deploy import HEADINGS, rows_of, table
from ..plugin_utils._settings.reader import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        nodes, checking = self.nodes(), self._task.check_mode
        progress, planned = PROGRESS.of(nodes), outcomes(nodes, checking)
        rows = [
            row
            for node, each in progress.items()
            for row in rows_of(node, planned.get(node) or NodeOutcome("", _unread(each.failure), [], [], False))
        ]
        if rows:
            self._display.display(table([HEADINGS, *rows]))
        restarted = [node for node, each in progress.items() if each.restarted]
        halted = any(each.staged and each.failure == "failed" for each in progress.values())
        if restarted and any(each.failure == "failed" for each in planned.values()):
            self._display.display(f"\nTo undo the switches that succeeded: rollback.yml --limit {','.join(restarted)}")
        if old_keys := [node for node, each in planned.items() if each.keeps_old_keys]:
            self._display.warning(f"THE KEYS DID NOT CHANGE on {', '.join(old_keys)}. The old ones still work there.")
        servers = [server for node, each in planned.items() for server in answering(node, each)]
        urls = self._invite(nodes, servers) if servers and not halted and not checking else {}
        steps = {node: [] if x.problems else x.steps for node, x in NODE_PLANS.of(nodes).items()}
        fleet = {
            "instances": [row._asdict() for row in rows],
            "steps": {x: steps.get(x, []) for x in progress},
            "urls": urls,
        }
        return {"changed": False, "fleet": fleet}

    def _invite(self, nodes: list[str], servers: list[Server]) -> dict[str, str]:
        """Return the URL of each model."""
        hosts = plain(self.variables["groups"].get("llama_gateway", []))
        proved = [host for host, progress in GATEWAY_PROGRESS.of(hosts).items() if progress.switched]
        now = Known(servers, [gateway_of(host, GATEWAYS[host]) for host in proved])
        routes = routes_of(*now)
        wanted = self.read_settings()[0].client_settings
        env_file = self._save(nodes, hosts, now, routes[0]) if wanted else None
        self._display.display(f"\n{invitation(routes, env_file)}")
        return {route.server.model: route.entry.url for route in routes}

    def _save(self, nodes: list[str], gateway_hosts: list[str], now: Known, shown: Route) -> str | None:
        """Write the clients' files, and return the env file if its key is that of the route shown."""
        listed, first_keys = [], {}
        for name in nodes:
            node = NODES.get(name) or self.listed(name)
            if node.mistakes:
                self._display.warning(f"The client settings were not written. {name}: {node.mistakes[0].message}")
                return None
            for server in node.settings.instances:
                listed.append(client_files.listed_server(name, node.address, server))
                first_keys[name, server.name] = next(iter(server.api_key), "")
        folder, keys = self.output_dir().absolute(), Keys(first_keys)
        fleet = client_files.best_known(listed, gateway_hosts, client_files.recall(folder), now)
        routes = routes_of(*fleet)
        if not routes:  # a rollback of instances that the inventory no longer lists
            return None
        save_client_files(folder, client_files.render(folder, fleet, keys))
        self._display.display(f"\nSettings for OpenCode, OpenAI's SDKs and Prometheus are in {folder}")
        return str(folder / client_files.ENV_FILE) if keys.of(routes[0].server) == keys.of(shown.server) else None


def _unread(failure: Failure | None) -> Failure:
    return "unreachable" if failure == "unreachable" else "refused"
