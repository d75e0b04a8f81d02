"""Read a node in one call, resolve what no node has pinned, and plan."""

from __future__ import annotations

from typing import Any

from ..module_utils._base.errors import FleetError, OutOfReachError
from ..module_utils._contracts.model import Projector, Resolution, Source
from ..module_utils._operations.state import public_facts
from ..plugin_utils._ansible import hand_in, scratch
from ..plugin_utils._ansible.action import FleetAction, plain
from ..plugin_utils._plan import node_files
from ..plugin_utils._plan.deploy import make_plan, read_request, unsupported
from ..plugin_utils._plan.rollback import make_rollback_plan
from ..plugin_utils._reports.deploy import OLD_KEYS
from ..plugin_utils._settings.reader import NodeSettings, ServerSettings
from ..plugin_utils._settings.secrets import by_instance, for_model
from ..plugin_utils._sharing import rounds, stock
from ..plugin_utils._sharing.rounds import Fleet


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("rollback", "consult"))

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        settings, reader = self.read_settings()
        consulting = arguments.get("consult")
        if consulting:
            state, facts = scratch.load("state", self.host), {}
        else:
            state = self.call("_read", read_request(settings), by_instance("release", settings))
            facts = {**self.discovered, "llama_node": public_facts(state)}
        if arguments.get("rollback"):
            plan = make_rollback_plan(state)
        elif not consulting and not reader.problems and self._must_consult(settings, state):
            return {"changed": False, "ansible_facts": facts, "provisional": True}
        else:
            plan = make_plan(settings, state, self._resolve, self._fleet() if consulting else None)
            plan.problems[:0], plan.warnings[:0] = reader.problems, reader.warnings
        self.announce(plan, _left_as_it_is(list(state.get("instances", {}).values())))

        checking = self._task.check_mode
        if not arguments.get("rollback"):
            wants = [] if checking else [*plan.work.get("engines", []), *plan.work.get("models", [])]
            scratch.save("stock", self.host, stock.stock_of(settings, state, wants))
        if "agent" in plan.work:
            plan.work["agent"]["src"] = self.offer(node_files.agent(state["python"]))
        return {
            "changed": checking and bool(plan.work),
            "ansible_facts": facts,
            "work": {} if checking else plan.work,
            "steps": plan.steps,
            "serving": plan.serving,
            "pending": plan.pending,
            "instances": plan.instances,
            "serial": settings.serial,
            "address": self._templar.template(self.variables.get("ansible_host", self.host)),
            **({"diff": plan.diff} if checking and self._task.diff else {}),
        }

    def _must_consult(self, settings: NodeSettings, state: dict[str, Any]) -> bool:
        """Whether the plan has to wait until the other nodes have been read. If so, leave what it then needs."""
        if len(self.variables["ansible_play_hosts"]) < 2 or unsupported(state["hardware"]):
            return False
        compiles = stock.compiles_wanted(settings, state)
        if not compiles and not stock.lacks_a_pin(settings, state):
            return False
        scratch.save("state", self.host, state)
        scratch.save("stock", self.host, stock.stock_of(settings, state, compiles))
        return True

    def _fleet(self) -> Fleet:
        nodes = plain(self.variables["ansible_play_hosts"])
        pins, givers = scratch.once([self._task._uuid], lambda: rounds.survey(scratch.load_all("stock", nodes)))
        return Fleet(pins, {engine: node for engine, node in givers.items() if node != self.host})

    def _resolve(self, server: ServerSettings, model: Source, mmproj: Projector) -> Resolution:
        """The first node that needs a model looks it up, so that all get the same revision for one request."""
        sha256, secrets = server.model_sha256 or None, {**for_model(server), "model": model, "mmproj": mmproj}
        key = [sha256, secrets, self.variables["ansible_play_name"]]

        def look_up() -> Any:
            try:
                return self.call("_resolve", {"sha256": sha256}, secrets)
            except OutOfReachError as out_of_reach:
                try:
                    return scratch.once(key, lambda: hand_in.resolve(secrets, sha256, self.inventory_dir))
                except FleetError as error:
                    raise FleetError(f"On the node: {out_of_reach}\nOn the controller: {error}") from None

        resolution: Resolution = scratch.once([*key, stock.names_a_path(server) and self.host], look_up)
        return resolution


def _left_as_it_is(instances: list[dict[str, Any]]) -> str:
    serving = "; the previous release is still serving" if any(each["probe"] for each in instances) else ""
    rotating = any("keys" in each["release"]["other_secrets"] for each in instances if each["release"])
    return f"Nothing was changed{serving}." + (f"\n{OLD_KEYS}" if rotating else "")
