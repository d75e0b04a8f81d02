import json

import pytest

from lab.fleet import KEY, Node

NODES = ["lab-native", "lab-docker"]


@pytest.mark.slow
def test_both_runtimes_are_measured_and_left_as_they_are(fleet, tmp_path):
    nodes = [Node(name) for name in NODES]
    starts = [node.start for node in nodes]
    run = fleet.run(",".join(NODES), playbook="bench.yml", output_dir=str(tmp_path)).succeeded()
    (saved,) = tmp_path.glob("bench-*.json")
    results = json.loads(saved.read_text())["results"]
    assert {each["name"]: each["state"] for each in results} == dict.fromkeys(NODES, "ok")
    for each in results:
        assert each["measurement"]["prompt_tokens"] == 512
        assert min(each["measurement"]["median"].values()) > 0
    assert "PROMPT/S" in run.output
    assert KEY not in run.output + saved.read_text()
    assert run.changed == 0
    assert [node.start for node in nodes] == starts

    (tmp_path / "bench-notes.json").write_text('{"time": "noon", "results": ["not ours"]}')
    again = fleet.run(NODES[0], playbook="bench.yml", output_dir=str(tmp_path)).succeeded()
    assert f"The changes are since the run of {json.loads(saved.read_text())['time']}." in again.text
    assert f"it leaves out {NODES[1]}" in (tmp_path / "bench.html").read_text()
