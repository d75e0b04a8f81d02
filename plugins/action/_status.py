"""Read a node in one call, and a gateway in another, and say how they are."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import FleetAction
from ..plugin_utils._plan.deploy import read_request
from ..plugin_utils._reports.status import Node, status_of, with_gateway, without_servers
from ..plugin_utils._settings import secrets


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("only_gateway",))

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        node = without_servers(self.host) if arguments["only_gateway"] else self._node()
        if "llama_gateway" in self.variables["group_names"]:
            node = with_gateway(node, self.call("_gateway", {"health": True}))
        return {"changed": False, "node": node}

    def _node(self) -> Node:
        settings, reader = self.read_settings()
        state = self.call("_status", read_request(settings), secrets.by_instance("release", settings))
        return status_of(self.host, settings, state, reader.problems, reader.warnings)
