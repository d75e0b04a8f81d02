"""Find out what the models are that no node has pinned."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from ..module_utils._base.errors import FleetError, OutOfReachError
from ..module_utils._contracts.jobs import LookUpRequest
from ..module_utils._contracts.model import ModelAccess, Pin, Resolution
from ..plugin_utils._ansible import scratch
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.run import LATEST, NODES, PROGRESS, ROLLOUTS, STOCKS, unplanned_nodes
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._fleet.plan import Fleet, fleet_pins
from ..plugin_utils._plan.result import Lookup
from ..plugin_utils._settings.reader import ServerSettings, Values
from ..plugin_utils._sharing import pins
from ..plugin_utils._sharing.stock import names_a_path


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        node, earlier = NODES[self.host], ROLLOUTS.get(LATEST)
        known = scratch.once([self._task._uuid, earlier and earlier.nodes], self._fleet_pins)
        wanted = pins.to_look_up(node.settings, node.state, known)
        with self.recording(PROGRESS):
            lookups = {x.name: self._look_up(x, wanted[x.name]) for x in node.settings.instances if x.name in wanted}
        NODES[self.host] = replace(node, lookups=lookups)
        return {"changed": False}

    def _fleet_pins(self) -> list[Pin]:
        hosts = plain(self.variables["ansible_play_hosts"])
        return fleet_pins(Fleet(unplanned_nodes(hosts), earlier_stocks=STOCKS.of(hosts)))

    def _look_up(self, server: ServerSettings, access: ModelAccess) -> Lookup:
        """The first node that needs a model looks it up, so that all get the same revision for one request."""
        sha256 = server.model_sha256 or None
        key = [sha256, access, self.variables["ansible_play_name"]]

        def on_the_node_or_here() -> Resolution:
            try:
                request = LookUpRequest(instance=server.name, sha256=sha256)
                return cast(Resolution, self.call("_resolve", request, {"models": {server.name: access}}))
            except OutOfReachError as out_of_reach:
                from ..plugin_utils._ansible import hand_in  # slow to import, and Ansible loads this file in every run

                try:
                    return scratch.once(key, lambda: hand_in.resolve(access, sha256, self.inventory_dir))
                except FleetError as error:
                    raise FleetError(f"On the node: {out_of_reach}\nOn the controller: {error}") from None

        try:
            return scratch.once([*key, names_a_path(server) and self.host], on_the_node_or_here)
        except FleetError as error:
            return str(error)
