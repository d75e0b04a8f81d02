import time

import openai
import pytest

import lab
from lab.clients import chat, client_of, load
from lab.common import wait_until
from lab.fleet import Node


@pytest.fixture
def client():
    return client_of("lab-c")


def until(attempts, count):
    wait_until(lambda: len(attempts) >= count, f"{count} requests", timeout=120)


def streaming(node):
    return [slot["params"]["stream"] for slot in node.request("/slots")[1] if slot["is_processing"]]


def lost(attempts):
    print(f"{sum(1 for each in attempts if each.error)} of {len(attempts)} requests were lost")
    return [each for each in attempts if each.error]


def test_across_an_upgrade_and_a_reload(fleet, client):
    nodes = [Node(name) for name in ("lab-a", "lab-b", "lab-c")]
    starts = [node.start for node in nodes]
    with load(client) as attempts:
        fleet.run("all", parallel=3).succeeded()
        nodes[2].sh("systemctl reload llamafleet-gateway")
        until(attempts, max(200, len(attempts) + 20))
    assert lost(attempts) == []
    assert not set(starts) & {node.start for node in nodes}


@pytest.mark.slow
def test_across_a_failed_upgrade_and_a_reboot(fleet, client):
    with load(client) as attempts:
        fleet.run("all", parallel=3, args="-ctv q8_0", flash_attn="off").failed("serving again")
        lab.reboot("lab-b")
        Node("lab-b").wait_until_it_answers()
        until(attempts, 200)
    assert lost(attempts) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blow", "repair"),
    [
        ("systemctl kill --kill-who=main --signal=KILL llamafleet@default", "true"),
        ("ip link set eth0 down", "ip link set eth0 up"),
    ],
    ids=["kill -9", "cut link"],
)
def test_a_dead_node_costs_only_the_requests_that_it_had_begun(client, blow, repair):
    node = Node("lab-a")
    with load(client, tokens=1800, workers=8) as attempts:
        until(attempts, 8)
        wait_until(lambda: False in streaming(node), "a request on the node that is no stream")
        node.sh(blow)
        struck = time.monotonic()
        time.sleep(16)
    node.sh(repair)
    node.wait_until_it_answers()
    for attempt in lost(attempts):
        print(f"a request failed after {attempt.ended - struck:.1f} s")
        assert attempt.ended - struck < 15
    assert 1 <= len(lost(attempts)) <= 3  # its slots


@pytest.mark.slow
def test_no_other_model_answers_in_the_middle_of_a_change(fleet, client):
    with load(client, models=("tiny", "renamed")) as attempts:
        fleet.run("all", alias="renamed", parallel=3).succeeded()
        until(attempts, len(attempts) + 8)
    assert {(each.asked, each.answered_by) for each in attempts if not each.error} == {("tiny",) * 2, ("renamed",) * 2}
    assert {each.error.status_code for each in lost(attempts)} <= {404, 503}
    with pytest.raises(openai.NotFoundError):
        chat(client)
    fleet.run("all", playbook="rollback.yml", alias="renamed").succeeded()
    assert chat(client).model == "tiny"
