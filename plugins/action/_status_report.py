"""Print the fleet's status, and save it on the controller."""

from __future__ import annotations

import json
from datetime import datetime, timezone

from ansible import context

from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.command_line import command_line_of
from ..plugin_utils._ansible.fleet import fleet_of
from ..plugin_utils._ansible.output import save
from ..plugin_utils._ansible.status import unread_hosts
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._fleet.plan import plan_fleet
from ..plugin_utils._reports.page import status_page
from ..plugin_utils._reports.status_report import report_of
from ..plugin_utils._reports.status_text import render
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        names = plain(self.variables["ansible_play_hosts_all"])
        fleet, now = fleet_of(self), datetime.now(timezone.utc)
        report = report_of(
            names, fleet, plan_fleet(fleet), unread_hosts(names, fleet), command_line_of(context.CLIARGS), now
        )
        report = report._replace(left_out=sorted({*self.members(), *self.gateways()} - set(names)))
        self._display.display(render(report, is_saved=not self._task.check_mode))
        if not self._task.check_mode:
            folder = self.output_dir()
            save(folder / "status.json", json.dumps(report.document(), indent=2) + "\n")
            save(folder / "status.html", status_page(report))
            self._display.display(f"Saved in {folder / 'status.html'} and status.json")
        unhealthy = [host["name"] for host in report.hosts if not host["healthy"]]
        return {"changed": False, "nodes": report.hosts, "problems": report.findings, "unhealthy": unhealthy}
