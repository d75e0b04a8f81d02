"""Remove all that the collection made on a node, and say what that was."""

from __future__ import annotations

from typing import Any

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import FleetAction


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        settings, reader = self.read_settings()
        # A node that is being given up needs no model and no key.
        problems = [each for each in reader.problems if "llama_remove_models" in each or "llama_data_dir" in each]
        if problems:
            raise FleetError("\n".join(problems))
        preview = self._task.check_mode
        request = {"data_dir": settings.data_dir, "remove_models": settings.remove_models, "preview": preview}
        done = self.call("_uninstall", request)
        if done["steps"]:
            self.say("\n  - ".join(["would" if preview else "did", *done["steps"]]))
        if done["kept"]:
            self.say("\n  - ".join(["keeps these models, unless llama_remove_models is true", *done["kept"]]))
        return {"changed": bool(done["steps"])}
