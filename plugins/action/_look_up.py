"""Find out what the models and side files are that no node has pinned."""

from __future__ import annotations

from dataclasses import replace

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.look_up_action import LookUpAction
from ..plugin_utils._ansible.run import NODES, PROGRESS
from ..plugin_utils._plan.hosts import Lookup
from ..plugin_utils._resolve.files import to_look_up
from ..plugin_utils._settings.typed import Values


class ActionModule(LookUpAction):
    _supports_check_mode = True
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        node = NODES[self.host]
        lookups: dict[str, Lookup] = {}
        with self.recording(PROGRESS):
            for asset, access in to_look_up(node, self.fleet_pins()):
                try:
                    # A file that was edited must not pass for the locked one because that is in the store.
                    hashed = bool(asset.locked) and asset.names_a_path
                    lookups[asset.key] = self.look_up(asset, access, hashed, node.settings.lock)
                except FleetError as error:
                    lookups[asset.key] = str(error)
        NODES[self.host] = replace(node, lookups=lookups)
        return {"changed": False}
