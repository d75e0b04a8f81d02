"""Print the benchmark's table, and save its figures on the controller."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.output import save
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._reports.bench import FORMAT, Earlier, Entry, entries_of, measured_in, note_changes, render
from ..plugin_utils._reports.page import bench_page
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS = frozenset(("nodes",))

    def perform(self, arguments: Values) -> Result:
        hostvars = self.variables["hostvars"]
        entries = entries_of(plain({node: hostvars[node]["_llama_bench"] for node in arguments["nodes"]}))
        note_changes(entries, self._earlier())
        left_out = sorted(set(self.members()) - set(arguments["nodes"]))
        self._display.display(render(entries, left_out))
        if not self._task.check_mode:
            self._display.display(f"\nSaved in {self._save(entries, left_out)} and bench.html")
        if not any(entry["measurement"] for entry in entries):
            raise FleetError("Nothing could be measured, for the reasons under the table.")
        return {"changed": False, "entries": entries}

    def _earlier(self) -> Iterator[Earlier]:
        for path in sorted(self.output_dir(create=False).glob("bench-*.json"), reverse=True):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # it is not ours
                yield from measured_in(json.loads(path.read_bytes()))

    def _save(self, entries: list[Entry], left_out: list[str]) -> Path:
        now = datetime.now(timezone.utc)
        time = now.isoformat(timespec="seconds")
        document = {"format": FORMAT, "time": time, "left_out": left_out, "results": entries}
        path = self.output_dir() / f"bench-{now:%Y%m%dT%H%M%SZ}.json"
        save(path, json.dumps(document, indent=2) + "\n")
        save(path.with_name("bench.html"), bench_page(entries, now, left_out))
        return path
