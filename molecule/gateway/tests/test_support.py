import json

from lab.common import ADDRESS
from lab.fleet import KEY, Node
from unit.reports import replay

QUOTED = "what-a-client-wrote"


def test_the_file_describes_the_fleet_without_anything_private_and_replays(fleet, tmp_path):
    nodes = [Node(name) for name in ("lab-a", "lab-b", "lab-c")]
    nodes[0].request("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}], "tool_choice": QUOTED})
    nodes[0].wait_for(f"journalctl -u {nodes[0].unit} -n 100 | grep -c {QUOTED}", timeout=10)
    starts = [node.start for node in nodes]

    run = fleet.run("all", playbook="support.yml", output_dir=str(tmp_path)).succeeded()
    assert (run.changed, [node.start for node in nodes]) == (0, starts)
    text = (tmp_path / "support.json").read_text()
    private = [KEY, QUOTED, ADDRESS, *(word for node in nodes for word in (node.name, node.address))]
    assert [word for word in private if word in text] == []

    document = json.loads(text)
    first, _second, gateway = document["hosts"]
    (unit,) = [unit for unit in first["units"] if unit["name"] == nodes[0].unit]
    assert unit["state"] == "active"
    assert any("operator(): <left out" in line for line in unit["log"])
    assert first["benchmark"][0]["measurement"]["median"]["generated_tokens_per_second"] > 0
    assert {route["status"] for route in gateway["gateway"]["routes"]} == {"UP"}
    assert replay(document)["host-1"]["releases"]["default"]["flags"]["tiny"]["--ctx-size"] == "4096"
