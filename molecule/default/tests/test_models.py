import re
import shutil

import pytest

import lab
from lab import models
from lab.fleet import Node


@pytest.fixture
def node():
    return Node("lab-spare")


def served_file(node):
    return node.sh(f"readlink -f {node.release}/model/*")


@pytest.mark.slow
def test_several_spellings_and_kinds_side_by_side(fleet, node):
    link = f"{lab.HUB_URL}/lab/tiny-GGUF/resolve/main/{next(models.tiny().glob('*Q8_0.gguf')).name}?download=true"
    instances = {
        "default": {},
        "link": {"model": link, "port": 8081},
        "split": {"llama_model": "lab/tiny-split-GGUF", "llama_port": "8082"},
        "vision": {"model": "lab/tiny-vision-GGUF", "port": 8083},
        "gated": {"model": "lab/tiny-gated-GGUF", "port": 8084, "hf_token": lab.HUB_TOKEN},
    }
    run = fleet.run(node.name, "-vvv", instances=instances).succeeded()
    assert all(Node(node.name, port=port).answers() for port in range(8080, 8085))
    assert Node(node.name, port=8083).request("/props")[1]["modalities"]["vision"]
    assert int(node.sh("ls /var/lib/llamafleet/instances/split/current/model | wc -l")) > 1
    from_cdn = lab.control.requests(service="cdn")
    assert from_cdn
    assert not any(request.authorized for request in from_cdn)
    assert lab.HUB_TOKEN not in run.output + node.sh("journalctl -a")
    assert fleet.run(node.name, instances=instances).succeeded().changed == 0
    for name in list(instances)[1:]:
        node.sh(f"systemctl disable --now llamafleet@{name} && rm -r /var/lib/llamafleet/instances/{name}")


def test_what_does_not_exist_is_met_with_what_does(fleet, node):
    instances = {
        "default": {"model": "lab/tiny-GGUF:Q4_K_M"},
        "other": {"model": "lab/tiny-gated-GGUF@main", "port": 8081},
    }
    node.sh("rm -f /var/lib/llamafleet/pins/*")
    fleet.run(node.name, instances=instances).failed("F16", "Q8_0", "llama_hf_token", "still serving")


@pytest.mark.slow
def test_the_revision_moves_only_on_request(fleet, node):
    fleet.run(node.name).succeeded()
    first = served_file(node)
    lab.control.publish("lab/tiny-GGUF", models.tiny(seed=2))
    fleet.run(node.name, mmproj="none").succeeded()
    assert served_file(node) == first
    fleet.run(node.name, update_model="yes").succeeded()
    assert served_file(node) != first
    lab.control.reset()
    fleet.run(node.name, update_model=True).succeeded()
    assert served_file(node) == first


def test_a_new_name_for_a_stored_file_is_pinned_without_a_download_or_restart(fleet, node):
    started, name = node.start, "lab/tiny-GGUF/tiny-F16.gguf"
    assert fleet.run(node.name, model=name).succeeded().changed == 0
    lab.control.offline()
    fleet.run(node.name, model=name).succeeded()
    assert node.start == started


def test_a_users_own_file_is_served_and_left_as_it_is(fleet, node):
    own = "/home/nvidia/models/my model.gguf"
    url = f"{lab.FILES_URL}/{next(models.tiny().glob('*Q8_0.gguf')).name}"
    node.sh(f"runuser -u nvidia -- sh -c 'umask 077; curl -sf --create-dirs -o \"{own}\" {url}'")
    before = node.sh(f"stat -c '%i %h %a %U %y %z' '{own}'")
    fleet.run(node.name, model=own).succeeded()
    assert node.answers()
    assert fleet.run(node.name, model=own).succeeded().changed == 0
    assert node.sh(f"stat -c '%i %h %a %U %y %z' '{own}'") == before


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "dead_proxy"), [(3, False), (4, True)], ids=["directly", "behind a dead proxy"])
def test_a_node_keeps_to_its_proxy_and_a_urls_query_stays_secret(fleet, node, tmp_path, seed, dead_proxy):
    name = f"signed-{seed}"
    shutil.copy(next(models.tiny(seed=seed).glob("*F16.gguf")), tmp_path / f"{name}.gguf")
    lab.share(tmp_path / f"{name}.gguf")
    url = f"{lab.FILES_URL}/{name}.gguf?signature=s3cr3t-signature"
    node.write("/etc/environment", "http_proxy=http://127.0.0.1:9\n" if dead_proxy else "")
    try:
        run = fleet.run(node.name, "-vvv", model=url).succeeded()
    finally:
        node.sh(": > /etc/environment")
    assert bool(re.search(r"from the controller, .*proxy", run.output)) == dead_proxy
    assert any(request.client == node.address for request in lab.control.requests()) != dead_proxy
    assert node.model == name
    assert "s3cr3t" not in run.output + node.sh("journalctl -a; grep -rh . /var/lib/llamafleet/pins")
    lab.control.offline()
    assert fleet.run(node.name, model=url).succeeded().changed == 0


def test_a_damaged_model_and_a_deleted_unit_are_repaired(fleet, node):
    fleet.run(node.name).succeeded()
    model, started = served_file(node), node.start
    whole = node.sh(f"sha256sum {model}")
    node.sh(f"printf damage | dd of={model} bs=1 seek=100000 conv=notrunc")
    node.sh("rm /etc/systemd/system/llamafleet@.service && systemctl daemon-reload")
    fleet.run(node.name).succeeded()
    assert node.sh(f"sha256sum {model}") == whole
    assert node.start != started
    assert node.show("UnitFileState") == "enabled"
    assert node.answers()


def test_a_model_that_was_only_touched_costs_no_download_or_restart(fleet, node):
    started = node.start
    node.sh(f"touch {served_file(node)}")
    assert "verify" in fleet.run(node.name, "--check").succeeded().text
    assert fleet.run(node.name).succeeded().changed == 0
    assert (node.start, lab.control.requests()) == (started, [])
    assert "verify" not in fleet.run(node.name, "--check").succeeded().text
