"""Remove all that the collection made on a node, and say what that was."""

from __future__ import annotations

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.jobs import Removal, UninstallRequest
from ..plugin_utils._admit.only_copies import described, expendable
from ..plugin_utils._ansible import own_files
from ..plugin_utils._ansible.action import FleetAction, Result
from ..plugin_utils._ansible.run import NODE_PLANS, PROGRESS
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._fleet.uninstall import keeps_gateway
from ..plugin_utils._plan.outcome import Progress
from ..plugin_utils._plan.result import NodePlan
from ..plugin_utils._settings.typed import NodeSettings, Values

_SETTINGS = ("llama_remove_models", "llama_remove_only_copies", "llama_data_dir")


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS: frozenset[str] = frozenset()

    def perform(self, arguments: Values) -> Result:
        nodes, gateways = self.nodes(), set(self.gateways())
        in_play = set(plain(self.variables["ansible_play_hosts_all"]))
        gateway_stays = self.host in gateways and keeps_gateway(self.members(), nodes, in_play)
        if gateway_stays and self.host not in nodes:
            return {"changed": False, "gateway_stays": True}
        settings, reader = self.read_settings()
        # A node that is being given up needs no model and no key.
        problems = [mistake.message for mistake in reader.mistakes if mistake.setting in _SETTINGS]
        if problems:
            raise FleetError("\n".join(problems))
        preview = self._task.check_mode
        staying = set(plain(self.variables["groups"]["all"])) - in_play.intersection(nodes)
        request = UninstallRequest(
            data_dir=settings.data_dir,
            remove_models=settings.remove_models,
            preview=preview,
            staying=sorted(staying),
            keeps_gateway=gateway_stays,
            remove_usage=settings.remove_only_copies,
            expendable=[],
        )
        is_ours = not settings.is_external or self.host in gateways
        nothing = Removal(removed=[], kept=[], only_copies=[], kept_usage="")
        done = self._uninstall(request, settings) if is_ours else nothing
        if done["removed"]:
            self.say("\n  - ".join(["would remove" if preview else "removed", *done["removed"]]))
        if done["kept"]:
            self.say("\n  - ".join(["keeps these models, unless llama_remove_models is true", *done["kept"]]))
        if done["only_copies"]:
            heading = "keeps THE ONLY COPY of each of these, unless llama_remove_only_copies is true"
            self.say("\n  - ".join([heading, *map(described, done["only_copies"])]))
        if done["kept_usage"]:
            self.say(f"keeps the record of use in {done['kept_usage']}, unless llama_remove_only_copies is true")
        if not preview:  # for the gateway that stays
            NODE_PLANS[self.host], PROGRESS[self.host] = NodePlan(self.host), Progress()
        if done["removed"] and not gateways <= in_play:
            self.say("--limit leaves out the gateway. To remove its routes to this node, run site.yml --tags gateway.")
        return {"changed": bool(done["removed"]), "gateway_stays": gateway_stays}

    def _uninstall(self, request: UninstallRequest, settings: NodeSettings) -> Removal:
        """The node is asked first for the copies whose originals it lacks, as the controller may have those."""
        seen: Removal = self.call("_uninstall", {**request, "preview": True})
        own_files.find_originals(seen["only_copies"], settings, self.places(settings.lock))
        allowed = expendable(seen["only_copies"], settings.remove_only_copies)
        if request["preview"] and not allowed:
            return seen
        done: Removal = self.call("_uninstall", {**request, "expendable": allowed})
        return done
