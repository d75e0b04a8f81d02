"""Rollback, rotation, pruning and removal."""

import pytest

import lab
from lab.fleet import KEY, Node, fresh_model

OWN_FILE = "/var/lib/llamafleet/models/my-own.gguf"
DROP_IN = "/run/systemd/system/llamafleet@default.service.d/refuse.conf"
NEW = {"model": "lab/tiny-GGUF:Q8_0", "alias": "new"}


@pytest.fixture
def node():
    return Node("lab-2")


@pytest.fixture
def put_back(fleet, node):
    """For a test that leaves the node with other instances, or with none."""
    yield
    fleet.run(node.name, remove_instances=True, force=True).succeeded()


def count(node, pattern):
    return int(node.sh(f"ls -d /var/lib/llamafleet/{pattern} | wc -l"))


def test_rollback_needs_no_network_keeps_todays_keys_and_is_not_undone_by_accident(fleet, node):
    fleet.run(node.name, **NEW).succeeded()
    fleet.run(node.name, api_key=["new-key", KEY], **NEW).succeeded()
    assert node.answers(key="new-key")
    assert node.answers(key=KEY)
    fleet.run(node.name, api_key="new-key", **NEW).succeeded()
    lab.control.reset()
    lab.control.offline()

    assert (
        "would - return the server to tiny" in fleet.run(node.name, "--check", playbook="rollback.yml").succeeded().text
    )
    fleet.run(node.name, playbook="rollback.yml", port="a broken inventory").succeeded()
    assert node.request("/v1/models", key="new-key")[1]["data"][0]["id"] == "tiny"
    assert not node.answers(key=KEY)
    assert fleet.run(node.name, playbook="rollback.yml").succeeded().changed == 0

    fleet.run(node.name, api_key="new-key", **NEW).failed("rolled back", "llama_force=rollback")
    fleet.run(node.name, api_key=["new-key", KEY], force="rollback", **NEW).succeeded()
    assert node.model == "new"
    assert lab.control.requests() == []


def test_a_rollback_that_needs_the_memory_of_a_newer_instance_removes_that_or_is_refused(
    fleet, node, put_back, stays_up, tmp_path
):
    """A token of this model takes 32 KiB, and the node has 2 GiB."""
    settings = {"model": fresh_model(tmp_path)[0], "parallel": 1}
    fleet.run(node.name, instances={"default": {"ctx_size": "40k"}}, **settings).succeeded()
    both = {"default": {"ctx_size": 512}, "code": {"ctx_size": "30k", "port": 8081, "alias": "code"}}
    fleet.run(node.name, instances=both, **settings).succeeded()
    with stays_up(node), stays_up(Node(node.name, "code", 8081)):
        for flags in (["--check"], []):
            fleet.run(node.name, *flags, playbook="rollback.yml", undo=f"{node.name}/default").failed("memory", "GiB")
    fleet.run(node.name, playbook="rollback.yml").succeeded()
    code = Node(node.name, "code", 8081)
    assert (node.value_of("--ctx-size"), code.show("ActiveState"), code.answers()) == ("40960", "inactive", False)


@pytest.mark.slow
def test_a_rollback_that_fails_blocks_nothing_later(fleet, node):
    fleet.run(node.name, alias="earlier").succeeded()
    earlier = node.release
    fleet.run(node.name).succeeded()
    # A release holds all that it needs, so only something outside it can keep it from starting again.
    node.write(DROP_IN, f"[Service]\nExecStartPre=+test ! /run/llamafleet/instances/default/active -ef {earlier}\n")
    node.sh("systemctl daemon-reload")
    try:
        fleet.run(node.name, playbook="rollback.yml").failed("serving again")
    finally:
        node.sh(f"rm -r $(dirname {DROP_IN}); systemctl daemon-reload")
    assert node.model == "tiny"
    fleet.run(node.name, api_key=[KEY, "another"]).succeeded()
    fleet.run(node.name).succeeded()


@pytest.mark.slow
def test_the_last_copy_of_a_users_model_is_never_pruned(fleet, node, tmp_path):
    fleet.run(node.name, model=fresh_model(tmp_path)[0]).succeeded()
    copy = node.sh(f"readlink -f {node.release}/model/*")
    node.sh(f"cp {copy} /srv/mine.gguf")
    fleet.run(node.name, model="/srv/mine.gguf").succeeded()
    node.sh("rm /srv/mine.gguf")
    for settings in ({}, NEW):
        fleet.run(node.name, **settings).succeeded()
    node.sh(f"test -s {copy}")
    fleet.run(node.name, remove_only_copies=True).succeeded()
    node.sh(f"test ! -e {copy}")


def test_only_what_current_and_previous_use_is_kept(fleet, node, tmp_path):
    node.sh(f"echo mine > {OWN_FILE}; touch /var/lib/llamafleet/fleet-cache/{'0' * 64}.partial")
    previous = node.sh(f"readlink -f {node.release}/model/*")
    fleet.run(node.name, model=fresh_model(tmp_path)[0]).succeeded()
    kept = [count(node, each) for each in ("instances/default/releases/*", "models/*/", "pins/*", "engines/*")]
    assert kept == [2, 2, 2, 1]
    node.sh(f"test -s {previous} && test -s {OWN_FILE} && ! ls /var/lib/llamafleet/fleet-cache/*.partial")


def test_an_instance_that_left_the_inventory_is_removed_on_request_and_can_return(fleet, node, put_back):
    renamed = {"instances": {"chat": {}}}
    # The small one passes its trial first. The one that was to replace default does not.
    half_bad = {"small": {"port": 8081, "ctx_size": 256}, "chat": {"args": "-ctv q8_0", "flash_attn": "off"}}
    fleet.run(node.name, **renamed).failed("default is not in the inventory", "held by the instance default")
    fleet.run(node.name, remove_instances=True, instances=half_bad).failed("running again")
    assert node.answers()
    fleet.run(node.name, remove_instances=True, **renamed).succeeded()
    assert (node.show("ActiveState"), node.show("UnitFileState")) == ("inactive", "disabled")
    assert Node(node.name, "chat").answers()

    fleet.run(node.name, api_key="new-key", replace_keys=True, **renamed).succeeded()
    fleet.run(node.name, playbook="rollback.yml").succeeded()
    assert (node.show("UnitFileState"), Node(node.name, "chat").show("UnitFileState")) == ("enabled", "disabled")
    assert (node.answers(key="new-key"), node.answers()) == (True, False)
    fleet.run(node.name, replace_keys=True, ctx_size=640).succeeded()
    assert node.sh("ls /var/lib/llamafleet/instances") == "default"


def test_uninstall(fleet, node, put_back):
    node.sh(f"echo mine > {OWN_FILE}")
    node.start_rival("ollama", 11434)
    fleet.run(
        node.name, instances={"chat": {}}, remove_instances=True, stop_ollama=True, cpu_governor="performance"
    ).succeeded()
    assert "- the account llamafleet" in fleet.run(node.name, "--check", playbook="uninstall.yml").succeeded().text
    assert node.answers()

    served = node.sh(f"readlink -f {Node(node.name, 'chat').release}/model/*")
    stored = count(node, "models/*/data.gguf")
    assert "keeps these models" in fleet.run(node.name, playbook="uninstall.yml").succeeded().text
    node.sh(f"test -s {served}")
    assert count(node, "models/*/data.gguf") == stored
    node.wait_for("systemctl is-enabled ollama && curl -sf localhost:11434/health")
    assert node.sh("sort -u /sys/devices/system/cpu/cpufreq/policy*/scaling_governor") == "schedutil"

    fleet.run(node.name, playbook="uninstall.yml", remove_models="yes").succeeded()
    left = "find /etc /run /usr/local /var/cache /var/lib -path '*llamafleet*' ! -type d"
    assert node.sh(left) == OWN_FILE
    node.sh("! getent passwd llamafleet && ! getent group llamafleet && ! pgrep -x llama-server")
    assert node.sh("systemctl list-units --all --plain --no-legend 'llamafleet*'") == ""
    assert fleet.run(node.name, playbook="uninstall.yml").succeeded().changed == 0


@pytest.mark.slow
def test_a_rollback_to_an_executable_that_has_been_rebuilt_in_place_is_refused(fleet, node, put_back, stays_up):
    existing = {"engine": "existing", "engine_path": node.install_engine_by_hand()}
    fleet.run(node.name, **existing).succeeded()
    node.sh(f"cp {existing['engine_path']} /opt/rebuilt && mv /opt/rebuilt {existing['engine_path']}")
    fleet.run(node.name, **existing).succeeded()
    with stays_up(node):
        fleet.run(node.name, playbook="rollback.yml").failed("ran in place has been replaced")
