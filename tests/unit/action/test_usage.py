"""The actions of usage.yml, with given answers in place of the gateways."""

import json
from datetime import date, datetime, timezone
from types import SimpleNamespace

import pytest
from ansible import constants
from ansible.errors import AnsibleConnectionFailure
from ansible.template import Templar

from ansible_collections.llamafleet.llamacpp.plugins.action import _inventory, _usage, _usage_report
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.usage_exchange import packed
from unit.uses import row


class HostVars(dict):
    raw_get = dict.get


@pytest.fixture
def action_of(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))

    def make(module, host="a", gateways="abc", of_node=None, check=False, **variables):
        nodes = [] if of_node is None else ["node"]
        hosts = [*nodes, *gateways]
        action = object.__new__(module.ActionModule)
        action.host, action._loader, action._task = host, None, SimpleNamespace(check_mode=check)
        action._templar = Templar()
        action._display = SimpleNamespace(display=print, warning=print)
        action.variables = {
            "inventory_hostname": host,
            "inventory_dir": str(tmp_path),
            "ansible_inventory_sources": [],
            "ansible_play_hosts_all": ["a", "b"],
            "groups": {"all": hosts, "llama_nodes": nodes, "llama_gateway": list(gateways)},
            "hostvars": HostVars(
                {name: {"inventory_hostname": name, **(of_node if name in nodes else {})} for name in hosts}
            ),
            **variables,
        }
        return action

    return make


def test_a_gateway_that_cannot_be_read_fails_and_one_that_is_left_out_does_not(action_of, tmp_path):
    def unreachable(*_arguments):
        raise AnsibleConnectionFailure("No route to b.")

    first, second = action_of(_usage), action_of(_usage, "b")
    first.call, second.call = lambda *_arguments: {"gateway": "recording", "rows": packed([row()])}, unreachable
    first.perform({"since": "2027-01-01"})
    with pytest.raises(AnsibleConnectionFailure):
        second.perform({"since": "2027-01-01"})
    arguments = {"step": "report", "since": "2027-01-01"}
    action_of(_usage_report, check=True).perform(arguments)
    assert not (tmp_path / "output").exists()

    result = action_of(_usage_report).perform(arguments)
    assert (result["changed"], result["unread"], result["usage"]["missing"]) == (False, ["b"], ["b", "c"])
    assert json.loads((tmp_path / "output/usage.json").read_text()) == result["usage"]
    assert "No route to b." in (tmp_path / "output/usage.html").read_text()


def test_the_nodes_settings_hold_unless_the_gateway_has_its_own(action_of, tmp_path):
    of_node = {"llama_since": "all", "llama_output_dir": "reports"}
    inherits, own = action_of(_usage_report, of_node=of_node), action_of(_usage_report, of_node=of_node, llama_since=1)
    assert (inherits.perform({"step": "choose"})["since"], inherits.output_dir()) == (
        str(date.min),
        tmp_path / "reports",
    )
    before = datetime.now(timezone.utc).date().isoformat()
    assert own.perform({"step": "choose"})["since"] >= before


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"llama_since": "24h"}, "llama_since is '24h'"),
        ({"llama_sinse": "3d"}, "Did you mean llama_since"),
        ({"awx_job_template_name": "usage", "awx_workflow_job_name": "usage"}, "slice"),
    ],
)
def test_a_mistake_is_refused_before_any_gateway_is_read(action_of, variables, reason):
    with pytest.raises(FleetError, match=reason):
        action_of(_usage_report, **variables).perform({"step": "choose"})


def test_the_inventory_needs_a_gateway_and_no_node(action_of):
    assert action_of(_inventory, _llama_playbook="usage").perform({}) == {"changed": False}
    with pytest.raises(FleetError, match="has no gateway"):
        action_of(_inventory, "node", gateways="", of_node={}, _llama_playbook="usage").perform({})
