"""What the actions that look up models share."""

from __future__ import annotations

from typing import cast

from ...module_utils._base.errors import FleetError, OutOfReachError
from ...module_utils._contracts.jobs import LookUpRequest
from ...module_utils._contracts.model import ModelAccess, Pin, Resolution
from .._resolve.files import fleet_pins
from .._settings.assets import Asset
from .._sharing import lock
from . import scratch
from .action import FleetAction
from .run import NODES, STORES, current_run, unplanned_nodes
from .variables import plain


class LookUpAction(FleetAction):
    def fleet_pins(self) -> list[Pin]:
        def collect() -> list[Pin]:
            hosts = plain(self.variables["ansible_play_hosts"])
            return fleet_pins(unplanned_nodes(hosts).values(), STORES.of(hosts).values())

        return scratch.once([self._task._uuid, current_run().rollout.nodes], collect)

    def look_up(self, asset: Asset, access: ModelAccess, hashed: bool, lock_setting: str) -> Resolution:
        """The first node that needs a model looks it up, so that all get the same revision for one request."""
        sha256 = asset.sha256 or None
        key = [sha256, access, hashed, self.variables["ansible_play_name"]]

        def here() -> Resolution:
            from . import hand_in  # slow to import, and Ansible loads this file in every run

            return scratch.once(key, lambda: hand_in.resolve(access, sha256, hashed, self.places(lock_setting).base))

        def on_the_node_or_here() -> Resolution:
            try:
                request = LookUpRequest(asset=asset.key, sha256=sha256, hashed=hashed)
                return cast(Resolution, self.call("_resolve", request, {"models": {asset.key: access}}))
            except OutOfReachError as out_of_reach:
                try:
                    return here()
                except FleetError as error:
                    if access["model"]["kind"] == "path" and access["model"]["path"].startswith("."):
                        raise
                    raise error.reworded(f"On the node: {out_of_reach}\nOn the controller: {error}") from None

        try:
            if self.host not in NODES:  # it could not be read
                return here()
            return scratch.once([*key, asset.names_a_path and self.host], on_the_node_or_here)
        except FleetError as error:
            if asset.locked and "revision" in asset.locked:
                raise FleetError(f"{error}\n{lock.how_to_move(lock.name_of(asset))}") from None
            raise
