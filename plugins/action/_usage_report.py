"""Choose the days of usage.yml. Once the gateways are read, print their sums and save them on the controller."""

from __future__ import annotations

import json
from datetime import date, datetime, timezone

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.inventory import is_slice
from ..plugin_utils._ansible.output import save
from ..plugin_utils._ansible.usage import READINGS
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._reports.usage import Reading, UsageReport, artifact_of, document_of, first_day, report_of
from ..plugin_utils._reports.usage_page import usage_page
from ..plugin_utils._reports.usage_text import render
from ..plugin_utils._settings.reader import Reader
from ..plugin_utils._settings.typed import NodeSettings, Values

_SETTINGS = ("llama_since", "llama_output_dir")
_NOT_TRIED = Reading("unread", error="Ansible could not start the task. Run usage.yml with -v to see why.")


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS = frozenset(("step", "since"))

    def perform(self, arguments: Values) -> Result:
        now = datetime.now(timezone.utc)
        if arguments["step"] == "choose":
            return {"changed": False, "since": self._first_day(now.date()).isoformat()}
        report = report_of(self._readings(), date.fromisoformat(arguments["since"]), now)
        self._display.display(render(report, is_saved=not self._task.check_mode))
        if not self._task.check_mode:
            self._save(report)
        unread = [gateway.name for gateway in report.gateways if gateway.state == "unread"]
        return {"changed": False, "usage": artifact_of(report), "unread": unread}

    def read_settings(self) -> tuple[NodeSettings, Reader]:
        """People write these settings in the nodes' group, which a gateway on its own host is not in."""
        given, reader = self.given()
        for node in self.nodes()[:1]:
            of_node = self.variables["hostvars"][node]
            given.update({name: plain(of_node.get(name)) for name in _SETTINGS if name not in given})
        return reader.node(given), reader

    def _first_day(self, today: date) -> date:
        if is_slice(self.variables):
            raise FleetError("A slice of an AWX job sees only some gateways. Set the template's job slicing to 1.")
        settings, reader = self.read_settings()
        if problems := [mistake.message for mistake in reader.mistakes if mistake.setting in _SETTINGS]:
            raise FleetError("\n".join(problems))
        return first_day(settings.since, today)

    def _readings(self) -> dict[str, Reading]:
        in_play = plain(self.variables["ansible_play_hosts_all"])
        return {
            name: READINGS.get(name) or (_NOT_TRIED if name in in_play else Reading("left_out"))
            for name in self.gateways()
        }

    def _save(self, report: UsageReport) -> None:
        folder = self.output_dir()
        save(folder / "usage.json", json.dumps(document_of(report), indent=2) + "\n")
        save(folder / "usage.html", usage_page(report))
        self._display.display(f"Saved in {folder / 'usage.html'} and usage.json")
