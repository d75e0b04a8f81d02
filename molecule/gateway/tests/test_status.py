import json

import pytest

from lab.fleet import Node
from lab.status import age, paste, problems_of

pytestmark = pytest.mark.slow


def test_a_gateway_that_has_lost_one_model_is_degraded_and_its_host_healthy(fleet, tmp_path):
    node, gateway = Node("lab-b"), Node("lab-c")
    (tmp_path / "lone.json").write_text(json.dumps({"all": {"hosts": {"lab-b": {"llama_alias": "lone"}}}}))
    flag = f"--inventory={tmp_path / 'lone.json'}"
    fleet.run("all", flag).succeeded()
    try:
        node.sh("ip rule add sport 22 blackhole")
        with gateway.cut_off(node):
            gateway.wait_for("journalctl -u 'llamafleet-router-*' --since=-20s | grep -q 'lab-b for lone is DOWN'")
            run = fleet.run("all", flag, playbook="status.yml", output_dir=str(tmp_path))
    finally:
        node.sh("ip rule del sport 22 blackhole")
    fleet.run("all").succeeded()
    run.failed("lab-b UNREACHABLE", "lab-c/(gateway) degraded", "no server for lone", "1 of 3 nodes is not healthy")
    assert [host["healthy"] for host in json.loads((tmp_path / "status.json").read_text())["nodes"]] == [
        True,
        False,
        True,
    ]
    (error,), (degraded,) = problems_of(tmp_path, "lab-b", "error"), problems_of(tmp_path, "lab-c", "degraded")
    assert (0 < age(error) < 600, degraded["time"]) == (True, error["time"])
    assert ("pong" in paste(error["command"]), "SUCCESS" in paste(degraded["command"])) == (True, True)


def test_a_stopped_gateway_is_no_drift_and_its_command_starts_it(fleet, tmp_path):
    gateway = Node("lab-c")
    gateway.sh("systemctl stop llamafleet-gateway")
    try:
        fleet.run("all", playbook="status.yml", output_dir=str(tmp_path)).failed("The gateway is not healthy")
        (error,) = problems_of(tmp_path, "lab-c", "error")
        assert (0 < age(error) < 300, problems_of(tmp_path, "lab-c", "drift")) == (True, [])
        paste(error["command"])
        gateway.wait_for("curl -sf localhost:8000/health")
    finally:
        gateway.sh("systemctl start llamafleet-gateway")
