"""Measure a node's instances, unless someone else runs them."""

from __future__ import annotations

from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        settings = self.read_settings()[0]
        if settings.is_external:
            skipped = {"problem": "It is external, and only the collection's own servers are measured."}
            return {"changed": False, "answer": {server.name: skipped for server in settings.instances}}
        return {"changed": False, "answer": self.call("_bench", {})}
