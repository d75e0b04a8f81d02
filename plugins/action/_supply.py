"""The steps of a round in which a node gets an engine or a model: from the origin, a neighbour or the controller."""

from __future__ import annotations

import copy
import secrets
from typing import Any

from ansible.errors import AnsibleError

from ..module_utils._base.errors import FleetError
from ..module_utils._base.files import digest
from ..plugin_utils._ansible import hand_in, scratch
from ..plugin_utils._ansible.action import ModuleCrashError, plain
from ..plugin_utils._ansible.job_action import JobAction
from ..plugin_utils._settings.secrets import by_instance
from ..plugin_utils._sharing import rounds, stock
from ..plugin_utils._sharing.rounds import Route, Stock, Want

PATIENCE_SECONDS = 60  # and a second for each node: all offers are made before the first is taken up


class ActionModule(JobAction):
    """The steps share `self.turn` through the scratch folder, as it holds the offer's secret."""

    _VALID_ARGS = frozenset(("step", "kind"))

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        step = arguments["step"]
        self.stock: Stock = scratch.load("stock", self.host)
        self.turn: dict[str, Any] = scratch.load_all("turn", [self.host]).get(self.host, {})
        try:
            result = self._choose(arguments["kind"]) if step == "choose" else getattr(self, f"_{step}")()
        finally:
            scratch.save("stock", self.host, self.stock)
            scratch.save("turn", self.host, self.turn)
        return {"changed": False, **result}

    def _choose(self, kind: str) -> dict[str, Any]:
        before, want = self.turn, rounds.next_want(self.stock, kind)
        if want is None:  # the role was run a second time
            return {"way": "done", "giver": self.host, "packages": [], "files": []}
        picture, routes = scratch.once([self._task._uuid], lambda: self._assign(kind))
        route = Route(*routes[self.host])
        if route.way == "later" and picture == before.get("picture"):
            route = Route("origin")  # the node that it waits for takes no part in this role
        if route.way == "nowhere":
            raise self.failure(f"{route.node} could not get {want['label']}, so this node did not try. See above.")
        self.turn = {"want": copy.deepcopy(want), "picture": picture, "giver": route.node}
        result: dict[str, Any] = {"way": route.way, "giver": route.node or self.host, "packages": [], "files": []}
        if route.way == "origin":
            self.stock["fetching"] = [rounds.subject_of(want)]
            if want["refusal"]:
                raise self.failure(f"No neighbour could give {want['label']}. {want['refusal']}")
            result["packages"], want["packages"] = want["packages"], []
            if out_of_reach := before.get("out_of_reach"):
                result["files"] = self._pack(self.turn["want"], out_of_reach)
        return result

    def _assign(self, kind: str) -> tuple[str, dict[str, Route]]:
        stocks = scratch.load_all("stock", plain(self.variables["ansible_play_hosts_all"]))
        live = set(plain(self.variables["ansible_play_hosts"]))
        turns = scratch.load_all("turn", live)
        picture = digest([stocks, sorted(live), sorted(node for node in turns if turns[node].get("out_of_reach"))])
        return picture, rounds.assign(stocks, live, kind)

    def _pack(self, want: Want, out_of_reach: str) -> list[dict[str, str]]:
        self.say(f"cannot get at {want['label']}, so the controller hands it in. {out_of_reach.splitlines()[0]}")
        access = by_instance(want["kind"], self.read_settings()[0])
        try:
            parcel = hand_in.pack(want, access, self.inventory_dir, self._say_if_new)
        except FleetError as error:
            raise self.failure(f"On the node: {out_of_reach}\nOn the controller: {error}") from None
        stock.learn_checksums(want, parcel.checksums)
        self.turn["handed_in"] = True
        return parcel.files

    def _say_if_new(self, progress: str) -> None:
        if progress != self.turn.get("progress"):
            self.turn["progress"] = progress
            self._display.display(f"controller: {progress}")

    def _offer(self) -> dict[str, Any]:
        """Delegated to the giver."""
        want, giver = self.turn["want"], scratch.load("stock", self.turn["giver"])
        name, secret = secrets.token_hex(6), secrets.token_urlsafe(32)
        request = {
            "name": name,
            "kind": want["kind"],
            "data_dir": giver["data_dir"],
            "entries": [giver["holds"][need] for need in want["needs"]],
            "patience": PATIENCE_SECONDS + len(self.variables["ansible_play_hosts"]),
        }
        try:
            offer = self.call("_offer", request, {"secret": secret})
        except (AnsibleError, ModuleCrashError, FleetError) as error:
            self._connection._shell.tmpdir = None  # there is no reaching it to clean up
            self._miss(str(error) if isinstance(error, FleetError) else "It does not answer.")
            return {"open": False}
        self.turn["offer"] = {**offer, "name": name, "secret": secret, "giver": self.turn["giver"]}
        stock.learn_checksums(want, giver["holds"])
        return {"open": True}

    def _start(self) -> dict[str, Any]:
        want = self.turn["want"]
        self.turn["job"] = self.start(want["kind"], want["request"], _offer=self.turn.get("offer"))
        return {}

    def _wait(self) -> dict[str, Any]:
        want = next(each for each in self.stock["wants"] if each["kind"] == self.turn["want"]["kind"])
        outcome = self.wait(self.turn["job"])
        if outcome.get("out_of_reach") and "handed_in" not in self.turn:
            self.turn["out_of_reach"] = outcome["error"]
        elif "error" in outcome:
            raise self.failure(outcome["error"])
        elif "missed" in outcome:
            self._miss(outcome["missed"], outcome["blocked"])
        elif outcome.get("damaged") and (repair := want["repair"]):
            self.say(f"{want['label']} is damaged, and will be replaced")
            self.stock["holds"] = {x: entry for x, entry in self.stock["holds"].items() if x not in repair["needs"]}
            self.stock["wants"][self.stock["wants"].index(want)] = repair
        else:
            self.stock["fetching"] = []
            self.stock["holds"].update(stock.gained(want, outcome))
            self.stock["wants"].remove(want)
        more = rounds.next_want(self.stock, want["kind"]) is not None
        return {"changed": outcome.get("changed", False), "more": more, "visited": outcome.get("visited", False)}

    def _withdraw(self) -> dict[str, Any]:
        """Delegated to the giver. If that fails, the offer ends by itself."""
        try:
            self.call("_offer", {"name": self.turn["offer"]["name"], "withdraw": True})
        except (AnsibleError, ModuleCrashError):
            self._connection._shell.tmpdir = None
        return {}

    def _miss(self, reason: str, blocked: bool = False) -> None:
        want, giver = self.turn["want"], self.turn["giver"]
        if giver:  # or it joined the job of an earlier run
            self.stock["missed"].append((rounds.subject_of(want), giver, blocked))
            self._display.warning(
                f"{self.host}: could not take {want['label']} from {giver}, and tries another way. {reason}"
            )
