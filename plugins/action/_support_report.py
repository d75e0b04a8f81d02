"""Save support.json on the controller."""

from __future__ import annotations

import json
from datetime import datetime, timezone

from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.fleet import fleet_of
from ..plugin_utils._ansible.output import save
from ..plugin_utils._ansible.status import unread_hosts
from ..plugin_utils._ansible.support import DETAILS, inventory_of, versions_of
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._reports.support import Sources, document_of, legend_of
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        names, fleet = plain(self.variables["ansible_play_hosts_all"]), fleet_of(self)
        sources = Sources(
            names=names,
            fleet=fleet,
            unread=unread_hosts(names, fleet),
            details=DETAILS.of(names),
            inventory=inventory_of(self, names),
            versions=versions_of(self),
            time=datetime.now(timezone.utc),
        )
        document = document_of(sources)
        self._display.display(legend_of(sources))
        if not self._task.check_mode:
            path = self.output_dir() / "support.json"
            save(path, json.dumps(document, indent=2) + "\n")
            self._display.display(f"Saved in {path}. Read it, and then attach it to your report.")
        return {"changed": False, "document": document}
