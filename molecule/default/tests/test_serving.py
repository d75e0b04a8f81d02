"""What a first run leaves behind, in both runtimes."""

import json
import re
import time

import pytest

import lab
from lab.fleet import KEY, Node

testinfra_hosts = ["lab-native", "lab-docker"]


@pytest.fixture
def node(host):
    return Node(host.backend.hostname)


def test_the_model_knows_the_capital_of_france(node):
    chat = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
    status, reply = node.request("/v1/chat/completions", {**chat, "max_tokens": 16})
    assert status == 200
    assert "Paris" in reply["choices"][0]["message"]["content"]
    assert node.model == "smollm2-135m-instruct"
    assert node.request("/props")[1]["default_generation_settings"]["n_ctx"] == 2048


def test_a_request_needs_the_key(node):
    assert node.request("/props", key=None)[0] == 401
    assert node.request("/props", key="another")[0] == 401


def test_the_server_has_no_privileges(host):
    server = host.process.get(comm="llama-server")
    status = host.file(f"/proc/{server.pid}/status").content_string
    assert f"Uid:\t{host.user('llamafleet').uid}\t" in status
    assert "CapEff:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status
    assert set(host.user("llamafleet").groups) == {"llamafleet", "video"}  # these hosts have no render


def test_the_unit_is_sandboxed_but_leaves_devices_alone(host, node):
    assert host.service(node.unit).is_enabled
    assert (node.show("ProtectSystem"), node.show("ProtectHome")) == ("strict", "yes")
    assert (node.show("DevicePolicy"), node.show("DeviceAllow"), node.show("PrivateDevices")) == ("auto", "", "no")


def test_the_log_is_in_the_journal(host, node):
    assert "model loaded" in host.check_output(f"journalctl -u {node.unit} -o cat")


def test_the_key_is_in_no_command_line_log_or_public_file(host, node):
    assert KEY not in node.sh("cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null; journalctl -o export -a")
    holders = node.sh(f"grep -rlsF -D skip {KEY} /etc /run /tmp /home /root /var/lib/llamafleet/instances || true")
    assert f"{node.release}/keys" in holders
    for file in map(host.file, holders.splitlines()):
        assert (file.user, file.group, file.mode) == ("root", "llamafleet", 0o640)


def test_the_account_can_alter_nothing_that_root_runs(node):
    places = "/var/lib/llamafleet /run/llamafleet /usr/local/sbin /usr/local/lib/llamafleet /etc/systemd/system"
    assert node.sh(f"find {places} ! -type l \\( ! -user root -o -perm /022 \\)") == ""


def test_nothing_of_ours_stays_resident(host):
    def ours():
        return {(x.pid, x.args) for x in host.process.filter() if re.search("sbin/llamafleet|/agent", x.args)}

    if seen := ours():  # the watchdog runs for a moment every 30 s
        time.sleep(10)
    assert seen & ours() == set()


def test_it_serves_again_after_a_reboot_with_no_network(node):
    lab.control.offline()
    lab.reboot(node.name)
    node.wait_until_it_answers()


def test_a_later_run_is_one_call_and_needs_no_network(fleet, node):
    lab.control.offline()
    started = node.start
    run = fleet.run(node.name, "-vvv").succeeded()
    assert (run.changed, node.start, lab.control.requests()) == (0, started, [])
    assert run.output.count("SSH: EXEC") == 1
    assert KEY not in run.output
    assert json.loads(node.sh(f"cat {node.release}/manifest.json"))["format"] == 2
