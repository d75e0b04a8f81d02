"""End lock.yml and bundle.yml: say what became of each entry, and fail if one is missing."""

from __future__ import annotations

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.locking_action import FINDINGS
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._reports.deploy import table
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        findings = FINDINGS.of(plain(self.variables["ansible_play_hosts_all"])).values()
        outcomes = [(name, what) for each in findings for name, what in each.done.items()]
        done = dict(sorted(outcomes, key=lambda pair: (pair[0], pair[1] != "kept")))
        failures = {name: why for each in findings for name, why in each.failures.items() if name not in done}
        settings = self.read_settings()[0]
        places, is_lock = self.places(settings.lock), bool(self.playbook and self.playbook.writes_lock)
        where = places.lock_path() if is_lock else places.located(settings.bundle)
        rows = [[f"would be {x}" if self._task.check_mode and x != "kept" else x, name] for name, x in done.items()]
        self._display.display(f"{where}:\n{table([['  ' + what, name] for what, name in rows])}")
        unknown = sorted(set(settings.update_lock) - {"all", *done, *failures}) if is_lock else []
        problems = [f"{name}: {why}" for name, why in failures.items()]
        problems += [f"llama_update_lock names {name}, which is none of the entries above." for name in unknown]
        if problems:
            raise FleetError("\n".join(problems))
        return {"changed": False, "text": where.read_text("utf-8") if is_lock and where and where.exists() else ""}
