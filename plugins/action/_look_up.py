"""Find out what the models and side files are that no node has pinned."""

from __future__ import annotations

from dataclasses import replace

from ..module_utils._base.errors import FleetError, OutOfReachError
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.look_up_action import LookUpAction
from ..plugin_utils._ansible.run import NODES, PROGRESS
from ..plugin_utils._plan.hosts import Lookup
from ..plugin_utils._resolve.files import to_look_up
from ..plugin_utils._settings.typed import Values
from ..plugin_utils._sharing import lock, pins


class ActionModule(LookUpAction):
    _supports_check_mode = True
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        node = NODES[self.host]
        lookups: dict[str, Lookup] = {}
        with self.recording(PROGRESS):
            for asset, access in to_look_up(node, self.fleet_pins()):
                # A file that was only touched must not look like a change of model.
                hashed = lock.must_hash(asset) or bool(pins.replaced_pin(asset, node.state))
                try:
                    lookups[asset.key] = self.look_up(asset, access, hashed, node.settings.lock)
                except FleetError as error:
                    if not (node.bundle and error.kind == OutOfReachError.kind):  # a bundle needs no original
                        lookups[asset.key] = str(error)
        NODES[self.host] = replace(node, lookups=lookups)
        return {"changed": False}
