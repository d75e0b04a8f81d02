"""Print the fleet's status, and save it on the controller."""

from __future__ import annotations

import json
from datetime import datetime, timezone
from typing import Any

from ..plugin_utils._ansible.action import FleetAction, plain
from ..plugin_utils._ansible.output import save
from ..plugin_utils._reports.page import status_page
from ..plugin_utils._reports.status import FORMAT, nodes_of
from ..plugin_utils._reports.status_text import render


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS = frozenset(("nodes",))

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        hostvars = self.variables["hostvars"]
        nodes = nodes_of(plain({node: hostvars[node]["_llama_status"] for node in arguments["nodes"]}))
        self._display.display(render(nodes))
        if not self._task.check_mode:
            now, folder = datetime.now(timezone.utc), self.output_dir()
            document = {"format": FORMAT, "time": now.isoformat(timespec="seconds"), "nodes": nodes}
            save(folder / "status.json", json.dumps(document, indent=2) + "\n")
            save(folder / "status.html", status_page(nodes, now))
            self._display.display(f"\nSaved in {folder / 'status.html'} and status.json")
        return {"changed": False, "nodes": nodes, "unhealthy": [node["name"] for node in nodes if not node["healthy"]]}
