"""The end of an old gateway: the real action and node code, on two folders that have no services."""

import contextlib
import json
import os
import pwd
from types import SimpleNamespace

import pytest
from ansible import constants
from ansible.errors import AnsibleConnectionFailure

from ansible_collections.llamafleet.llamacpp.plugins.action import _old_gateway
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import (
    Access,
    hidden,
    read_access,
    stored_access,
)
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.routes import TABLE, UNIT
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.usage import add_rows, read_rows
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations import (
    gateway,
    gateway_change,
    shape,
    usage,
)
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system import services
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.run import (
    GATEWAY_PLANS,
    GATEWAY_PROGRESS,
    GATEWAYS,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.handover import with_revocations
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.host import Gateway
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.old import OldGateway
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.orders import Orders
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._schedule.old_gateways import Reshaping
from unit.uses import row

CALLS = 7  # of a whole move


class Killed(BaseException):
    pass


class Site:
    def __init__(self, root, monkeypatch):
        self.root, self.patch, self.runs = root, monkeypatch.setattr, 0
        self.access = {"old": Access({"A": "alice"}, revoked=frozenset("B")), "new": Access({"A": "alice"})}
        for host in self.access:
            for folder in ("state/gateway", "units", "usage"):
                (root / host / folder).mkdir(parents=True)
            (root / host / "units" / UNIT).touch()
        self.patch(usage, "ROUTER_ACCOUNT", pwd.getpwuid(os.geteuid()).pw_name)
        self.patch(usage, "ask_router", lambda _command: None)
        self.patch(usage, "current_router", lambda: "1")
        self.patch(services, "supervisor", SimpleNamespace(stop=lambda _unit: None))
        self.patch(gateway, "summary", self._summary)
        self.patch(gateway, "drain", lambda _timeout: None)
        self.patch(gateway_change, "remove_services", lambda: (root / "old/units" / UNIT).unlink(missing_ok=True))

    def record(self, host):
        return self.root / host / "usage/usage.sqlite"

    def run(self, gateways=("new",), fault=None, at=0):
        """The play end_gateways. The fault comes once the host has done the call with that number."""
        self.runs, self.calls, self.fault, self.said = self.runs + 1, 0, (at, fault), []
        (scratch := self.root / f"run-{self.runs}").mkdir()
        self.patch(constants, "DEFAULT_LOCAL_TMP", str(scratch))
        endings = {"old": OldGateway("old", "http://old:8000/v1", "old", "")}
        rollout = SimpleNamespace(gateways=gateways, reshaping=Reshaping(endings, known={"node"}))
        self.patch(_old_gateway, "current_run", lambda: SimpleNamespace(rollout=rollout))
        for name in gateways:
            state = {"access": self.access[name], "routes": [], "installed": {}, "memory": 2**33, "invocation": name}
            GATEWAYS[name], GATEWAY_PLANS[name] = Gateway(name, None, state, []), SimpleNamespace(orders=Orders())
        if self._step("old", step="stop")["has_stopped"]:
            for name in gateways:
                self._step(name, step="hand_over", gateway=name)
            self._step("old", step="remove")
        return GATEWAY_PROGRESS["old"]

    def _summary(self):
        """A node that has left the fleet is known to be gone only while the router runs."""
        is_stopped = not (self.root / "old/units" / UNIT).exists()
        nodes = {"node": True, "retired": is_stopped}
        return {"invocation": "", "targets": [{"node": x, "address": x, "may_answer": up} for x, up in nodes.items()]}

    def _step(self, target, **arguments):
        action = object.__new__(_old_gateway.ActionModule)
        action.host, action.variables, action._task = "old", {}, SimpleNamespace(check_mode=False)
        action._connection = SimpleNamespace(_shell=SimpleNamespace())
        action._display = SimpleNamespace(display=self.said.append, warning=self.said.append)
        action.call = lambda module, request, secrets=None: self._call(target, module, request, secrets)
        return action.perform(arguments)

    def _call(self, host, module, request, secrets):
        home = self.root / host
        places = {name: home / name.lower() for name in ("STATE", "UNITS", "AGENTS", "AGENT", "NEEDRESTART")}
        self.patch(shape, "layout", SimpleNamespace(UNIT_TEMPLATE="server", **places))
        self.patch(shape, "HOME", home / "state/gateway")
        self.patch(usage, "USAGE", self.record(host))
        if module == "_gateway":
            answer = self._keys(host, secrets)
        else:
            answer = {"_old_gateway": shape, "_usage": usage}[module].attend(request, {})
        self.calls += 1
        if self.calls == self.fault[0]:
            raise self.fault[1]
        return answer

    def _keys(self, host, secrets):
        if "mask" in secrets:
            return {"hidden": hidden(json.dumps({"access": stored_access(self.access[host])}), secrets["mask"])}
        self.access[host] = read_access(json.loads(secrets["gateway"]["files"][str(TABLE)])["access"])
        return None

    def require_moved(self):
        assert sorted(each.requests for each in read_rows(self.record("new"))) == [1, 3]
        assert self.access["new"].revoked == {"B"}
        assert not (self.root / "old/usage").exists() and not (self.root / "old/state").exists()


@pytest.fixture
def site(tmp_path, monkeypatch):
    made = Site(tmp_path, monkeypatch)
    add_rows(made.record("old"), [row(requests=3)])
    add_rows(made.record("new"), [row()])
    return made


def test_the_record_and_the_revoked_keys_move(site):
    assert site.run().switched
    assert (site.said, site.calls) == (["old: gave its record of use to the gateway on new"], CALLS)
    site.require_moved()


@pytest.mark.parametrize("at", range(1, CALLS + 1))
@pytest.mark.parametrize("fault", [Killed(), AnsibleConnectionFailure("The link broke.")], ids=["controller", "link"])
def test_a_move_that_is_cut_short_loses_and_doubles_nothing(site, fault, at):
    with contextlib.suppress(Killed):
        progress = site.run(fault=fault, at=at)
        assert progress.failure and not progress.switched and "The link broke." in progress.message
    assert site.run().switched
    site.require_moved()


def test_the_old_record_stays_while_the_new_gateway_cannot_take_it(site):
    site.record("new").write_text("not a database" * 100)
    assert "new did not take them" in site.run().message
    assert len(read_rows(site.record("old"))) == 1


def test_a_damaged_record_is_not_deleted_and_the_advice_works(site):
    site.record("old").write_text("not a database" * 100)
    assert "move it out of its folder" in site.run().message
    site.record("old").rename(site.root / "saved")
    assert (site.run().switched, site.said) == (True, [])


@pytest.mark.parametrize("has_rows", [True, False])
def test_with_no_gateway_left_a_record_with_rows_stays(site, has_rows):
    if not has_rows:
        site.record("old").unlink()
    assert site.run(gateways=()).switched
    assert site.record("old").parent.exists() == has_rows
    assert ["keeps the record of use in /var/lib/llamafleet-usage" in text for text in site.said] == [True] * has_rows


def test_a_revoked_key_that_the_new_gateway_has_accepted_is_warned_of(site):
    site.access["new"] = Access({"A": "alice", "B": "bob"})
    site.run()
    assert "accepts the key bob, which the old gateway on old had revoked" in site.said[0]


@pytest.mark.parametrize(("holds_keys", "revoked"), [(False, "BCD"), (True, "BD")])
def test_a_key_that_leaves_with_the_move_is_revoked_unless_the_keys_are_in_doubt(holds_keys, revoked):
    old, new = Access({"A": "", "C": ""}, revoked=frozenset("B")), Access({"A": ""}, revoked=frozenset("D"))
    assert with_revocations(new, old, holds_keys) == new._replace(revoked=frozenset(revoked))
