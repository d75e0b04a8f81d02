"""Refuse a run that could do nothing or would misread its command line, and warn of a misleading inventory."""

from __future__ import annotations

from pathlib import Path

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible import inventory
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._gateway.plan import IN_A_SLICE
from ..plugin_utils._settings.typed import Values


class ActionModule(FleetAction):
    _supports_check_mode = True
    _requires_connection = False
    _VALID_ARGS = frozenset(("refuse_slices",))

    def perform(self, arguments: Values) -> Result:
        if arguments.get("refuse_slices"):
            if inventory.is_slice(self.variables):
                raise FleetError(f"This playbook takes servers away, so it must see the whole fleet. {IN_A_SLICE}")
            return {"changed": False}
        inventory.WITHIN_LIMIT[""] = plain(self.variables["ansible_play_hosts_all"])
        groups, nodes = plain(self.variables["groups"]), self.nodes()
        gateways = groups.get("llama_gateway", [])
        sources = plain(self.variables["ansible_inventory_sources"])
        output = self.inventory_dir / Path(self.read_settings()[0].output_dir or "output").expanduser()
        warnings = inventory.near_misses(
            name
            for name, hosts in groups.items()
            if not set(hosts) <= set(gateways if "gate" in name.lower() else self.members())
        )
        warnings += inventory.misread_files(self.inventory_dir, output, sources) + self._left_out(
            groups, {*self.members(), *gateways}
        )
        for warning in warnings:
            self._display.warning(warning)
        self._require_quoting()
        inventory.require_plain_names([*nodes, *gateways])
        if self.playbook and self.playbook.reads_only_gateways:
            from ..plugin_utils._reports.usage import require_gateways  # only usage.yml needs it

            require_gateways(gateways, plain(self.variables["ansible_play_hosts_all"]))
            return {"changed": False}
        if not nodes:
            raise FleetError(
                "The inventory has no node. Put your hosts in the group jetsons or llama_nodes, or name them with a "
                "host pattern in llama_hosts. Did you pass -i? If Ansible warned above that it cannot parse an INI "
                "file, save the file without a byte-order mark."
            )
        if {*nodes, *gateways}.isdisjoint(plain(self.variables["ansible_play_hosts_all"])):
            raise FleetError(
                "--limit matches no node and no gateway, so this run would do nothing. "
                "Nodes are the hosts in the group jetsons or llama_nodes, or those that llama_hosts names."
            )
        if unknown := {each.rpartition("/")[0] for each in self.read_settings()[0].undo} - set(nodes):
            raise FleetError(f"llama_undo names {min(unknown)}, which is not a node.")
        return {"changed": False}

    def _left_out(self, groups: dict[str, list[str]], ours: set[str]) -> list[str]:
        """Only groups are named: a key that Ansible has read as an inventory would be a host without one."""
        if self.variables.get("llama_hosts"):
            return []
        hostvars, named = (
            self.variables["hostvars"],
            {"llama_model", "llama_profile", "llama_models", "llama_instances"},
        )
        return [
            f"The group {name} has a model, but its hosts are not nodes. "
            "To serve from them, list it under [llama_nodes:children]."
            for name, hosts in groups.items()
            if hosts
            and name not in ("all", "ungrouped", "retired")
            and ours.isdisjoint(hosts)
            and not named.isdisjoint(hostvars[hosts[0]])
        ]

    def _require_quoting(self) -> None:
        """Ansible cuts `-e "a=b c"` at the space, and keeps the rest under this name."""
        if "_raw_params" in self.variables:
            raise FleetError(
                "Ansible has cut a value of -e at its first space. Put a second pair of quotes around the value, "
                """as in -e "llama_args='--temp 0.2 --top-k 20'"."""
            )
