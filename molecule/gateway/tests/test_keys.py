"""Named keys, and the router that owns them, changed while a client is busy."""

import shutil

import openai
import pytest

from lab.clients import chat, client_of, load
from lab.common import PROJECT, wait_until
from lab.fleet import KEY, Node, fresh_key
from lab.promises import without_ssh

NODES = ("lab-a", "lab-b", "lab-c")
BOB = fresh_key()
WITH_BOB = {"api_key": [KEY, {"bob": BOB}], "key_limits": {"bob": {"per_minute": 2}}}
ROUTER = "$(basename $(readlink /var/lib/llamafleet/gateway/router))"


@pytest.fixture
def gateway(fleet):
    fleet.run("all").succeeded()
    return Node("lab-c", port=8000)


def test_a_named_key_comes_and_goes_with_no_restart_and_stays_gone(fleet, gateway):
    starts, bob = [Node(name).start for name in NODES], client_of("lab-c", key=BOB)
    with load(client_of("lab-c")) as attempts:
        run = fleet.run("all", "-vvv", "--diff", **WITH_BOB).succeeded()
        assert "add the key bob at the gateway" in run.text
        assert ([chat(bob).model for _ in range(2)], Node("lab-a").answers(key=BOB)) == (["tiny"] * 2, False)
        with pytest.raises(openai.RateLimitError):
            chat(bob)
        fleet.run("lab-a").failed("no longer has the key bob", "leaves out the gateway lab-c")
        with without_ssh(Node("lab-b")):
            fleet.run("all").failed("revoke the key bob at the gateway")
        fleet.run("all", **WITH_BOB).failed("which a gateway has revoked")
        with pytest.raises(openai.AuthenticationError):
            chat(bob)
    assert ([each for each in attempts if each.error], [Node(name).start for name in NODES]) == ([], starts)
    log = gateway.sh("journalctl -u llamafleet-gateway -u 'llamafleet-router-*'; cat /var/lib/llamafleet/gateway/*.*")
    assert 'key="bob" model="tiny"' in log
    own_key = Node("lab-a").sh(f"grep llamafleet-server- {Node('lab-a').release}/keys")
    assert [key for key in (KEY, BOB) if key in log] + [key for key in (KEY, BOB, own_key) if key in run.output] == []


def project_with_router(folder, line):
    shutil.copytree(PROJECT, folder, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    with (folder / "plugins/_router/main.py").open("a") as source:
        source.write(f"{line}\n")
    return folder


def test_a_new_router_takes_over_only_if_it_works(fleet, gateway, tmp_path):
    first = gateway.sh(f"echo {ROUTER}")
    with load(client_of("lab-c")) as attempts:
        broken = project_with_router(tmp_path / "broken", "raise SystemExit('a planted fault')")
        fleet.run("all", project=broken).failed("did not start", "a planted fault", "goes on as it was")
        assert gateway.sh(f"echo {ROUTER}") == first
        fleet.run("all", project=project_with_router(tmp_path / "later", "# later")).succeeded()
        assert gateway.sh(f"echo {ROUTER}") != first
        gateway.wait_for(f"[ $(systemctl show --value -p MainPID {first}) = 0 ]")
        fleet.run("all").succeeded()
    assert [each for each in attempts if each.error] == []


@pytest.mark.parametrize("signal", ["KILL", pytest.param("STOP", marks=pytest.mark.slow)])
def test_the_router_is_unprivileged_and_returns_if_it_dies_or_hangs(gateway, signal):
    process = gateway.sh(f"systemctl show --value -p MainPID {ROUTER}")
    assert gateway.sh(f"ps -o user:20= -p {process}") == "llamafleet-router"
    assert gateway.sh(f"grep CapBnd /proc/{process}/status").split()[1].strip("0") == ""
    gateway.sh(f"kill -{signal} {process}")
    wait_until(lambda: gateway.sh(f"kill -0 {process} || echo gone") == "gone", "the router to end", 60)
    wait_until(lambda: gateway.request("/v1/models")[0] == 200, "the router to return", 30)
    assert chat(client_of("lab-c")).model == "tiny"
