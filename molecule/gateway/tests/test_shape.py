"""Hosts are renamed, and the gateway moves, while clients are busy."""

import json

import pytest
import yaml

from lab.clients import chat, client_of, loses_no_request
from lab.fleet import Fleet, Node

NODES = ("lab-a", "lab-b", "lab-c")


@pytest.fixture
def edited(fleet, tmp_path):
    """The scenario's inventory as data, and a function that runs a playbook with it."""
    inventory, path = yaml.safe_load(fleet.inventories[-1].read_text()), tmp_path / fleet.inventories[-1].name

    def run(*flags, **how):
        path.write_text(json.dumps(inventory))
        return Fleet(path).run("all", *flags, output_dir=str(tmp_path / "output"), **how)

    fleet.run("all").succeeded()
    yield inventory, run
    fleet.run("all").succeeded()


@pytest.mark.slow
def test_renaming_every_host_restarts_nothing_and_loses_no_request(edited):
    (inventory, run), starts = edited, [Node(name).start for name in NODES]
    for group in inventory.values():
        group["hosts"] = {f"new-{name}": {**(own or {}), "ansible_host": name} for name, own in group["hosts"].items()}
    with loses_no_request(client_of("lab-c"), "tiny", 3):
        renaming = run().succeeded()
    assert "know the node lab-a by its new name, new-lab-a" in renaming.text
    (warning,) = renaming.warnings  # the one that this inventory always gets, for the # in an alias
    assert "looks like a comment" in warning
    assert [Node(name).start for name in NODES] == starts


@pytest.mark.slow
def test_a_gateway_moves_from_a_host_of_its_own_and_from_a_node(fleet, edited):
    def units_of(name):
        files = "ls /etc/systemd/system /var/lib/llamafleet | grep -E 'gateway|router'"
        return Node(name).sh(f"{files}; getent passwd llamafleet-router; pgrep -x haproxy || true")

    inventory, run = edited
    del inventory["llama_nodes"]["hosts"]["lab-c"]
    run().succeeded()
    inventory.update(llama_gateway={"hosts": {"lab-a": None}}, spare={"hosts": {"lab-c": None}})
    assert "Its URL http://lab-c:8000/v1 ends" in run("--check").succeeded().text
    assert chat(client_of("lab-c")).model == "tiny"
    run().succeeded()
    assert (chat(client_of("lab-a")).model, units_of("lab-c"), Node("lab-c").answers()) == ("tiny", "", True)
    assert run().succeeded().changed == 0

    assert "Its URL http://lab-a:8000/v1 ends" in fleet.run("all").succeeded().text
    assert (chat(client_of("lab-c")).model, units_of("lab-a"), Node("lab-a").answers()) == ("tiny", "", True)
