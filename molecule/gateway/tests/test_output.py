"""What a terminal shows of a run on three nodes and a gateway."""

import json

import pytest

from lab.fleet import fresh_model

QUIET_ROWS, CHANGE_ROWS = 25, 70


def settled(fleet, **settings):
    """A run with nothing to do. An earlier test may have left something."""
    run = fleet.run("all", **settings).succeeded()
    return fleet.run("all", **settings).succeeded() if run.changed else run


def test_a_run_with_nothing_to_do_says_so_in_a_few_lines(fleet, tmp_path):
    run = settled(fleet, client_settings=True, output_dir=str(tmp_path))
    print(run.output)
    assert run.height <= QUIET_ROWS
    assert "Nothing to change" in run.text
    assert [run.text.count(f"{node} answering") for node in ("lab-a", "lab-b", "lab-c/default")] == [1, 1, 1]


def test_a_change_shows_the_plan_each_batch_and_the_result(fleet):
    settled(fleet)
    run = fleet.run("all", args="--temp 0.5").succeeded()
    print(run.output)
    fleet.run("all", serial="100%").succeeded()
    assert run.height <= CHANGE_ROWS
    assert "Nothing to change" not in run.text
    told = ["lab-a: will - restart the server with tiny", "changed: [lab-a]", "changed: [lab-b]", "lab-a answering"]
    places = [run.text.index(phrase) for phrase in told]
    assert places == sorted(places)


@pytest.mark.slow
def test_a_new_model_takes_no_more_lines(fleet, tmp_path):
    settled(fleet)
    run = fleet.run("all", model=fresh_model(tmp_path)[0]).succeeded()
    print(run.output)
    fleet.run("all", serial="100%").succeeded()
    assert run.height <= CHANGE_ROWS


@pytest.mark.slow
def test_a_refused_node_says_why_and_its_models_stay_listed(fleet, tmp_path):
    settled(fleet)
    (tmp_path / "typo.json").write_text(json.dumps({"llama_nodes": {"hosts": {"lab-c": {"llama_threads": "few"}}}}))
    run = fleet.run("all", f"--inventory={tmp_path / 'typo.json'}")
    print(run.output)
    run.failed("lab-c: is refused as a node: llama_threads", "lab-c/smol REFUSED, still serving", "Models: tiny, it's")
    assert "Nothing to change" not in run.text
