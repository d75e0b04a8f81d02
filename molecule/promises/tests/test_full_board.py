"""An upgrade that has no room to compile beside the running server."""

import pytest

from lab.fleet import KEY, Node

FULL = {"args": "--cache-ram 900"}  # the plan counts all of that, on hosts with 2 GiB
TWIN = {"alias": "smol", "api_key": KEY}
COMPILE = {**FULL, "engine": "source"}
STOPS = "stop the server during the compile"


@pytest.fixture
def full_site(changed_site):
    changed_site.run(**FULL).succeeded()
    return changed_site


@pytest.mark.slow
def test_the_only_server_of_a_model_stops_only_if_allowed_and_always_returns(full_site, stays_up):
    node, allowed = Node("lab-a"), {"limit": "lab-a", "allow_downtime": True, **COMPILE}
    with stays_up(node):
        full_site.run(limit=node.name, **COMPILE).failed("beside its running server", "llama_allow_downtime=true")
        assert STOPS in full_site.run("--check", **allowed).succeeded().text
        full_site.run(version="v0.0.0", **allowed).failed("no tag or commit")
    with stays_up(node, restarts=True):
        full_site.run(version="broken", **allowed).failed("this_was_never_declared")
    with stays_up(node, restarts=True):
        running = full_site.start(**allowed)
        node.wait_for(f"test $(systemctl is-active {node.unit}) = inactive")
        running.kill()
        node.sh("systemctl kill --signal=KILL 'llamafleet-job-engine-*'")
        node.wait_until_it_answers()
    full_site.serves()


def test_a_twin_serves_while_the_other_compiles(changed_site):
    changed_site.run(b=TWIN, replace_keys=True, **FULL).succeeded()
    with changed_site.loses_no_request("smol", workers=2):
        assert changed_site.run(b=TWIN, **COMPILE).succeeded().text.count(STOPS) == 1
    assert sorted("taken_from" in Node(name).engine for name in ("lab-a", "lab-b")) == [False, True]
