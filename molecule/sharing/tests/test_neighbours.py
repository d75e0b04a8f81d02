import re
import time

import pytest

import lab
from lab.common import sha256
from lab.fleet import Node, another_archive, fresh_model

MIB = 2**20
FILE = "*/fresh-F16.gguf"
OFFERS = "systemctl list-units --no-legend 'llamafleet-job-offer-*'"


def served_checksum(node):
    assert node.answers()
    return node.sh(f"sha256sum {node.release}/model/*").split()[0]


def downloaders():
    """The header is read by range, which stops at once."""
    return sorted({request.client for request in lab.control.requests(FILE, "cdn") if not request.range})


def new_engine(folder):
    archive = another_archive(folder)
    lab.share(archive)
    return {"engine": "archive", "archive_url": f"{lab.FILES_URL}/{archive.name}", "archive_sha256": sha256(archive)}


def test_a_model_comes_once_and_a_later_node_takes_that_revision(fleet, nodes, tmp_path):
    model, checksum = fresh_model(tmp_path / "first")
    run = fleet.run("lab-x,lab-y", "-vvv", "--forks=1", model=model).succeeded()
    assert downloaders() == [nodes[0].address]
    assert not re.search(r'\\?"secret\\?": ', run.output)

    fresh_model(tmp_path / "second", repository=model)
    asked = len(lab.control.requests())
    fleet.run("all", model=model).succeeded()
    assert len(lab.control.requests()) == asked
    assert [served_checksum(node) for node in nodes] == [checksum] * 3
    assert [node.sh(OFFERS) for node in nodes] == [""] * 3


def test_a_firewall_is_a_warning(fleet, nodes, tmp_path):
    model, checksum = fresh_model(tmp_path)
    with nodes[1].cut_off(nodes[0]):
        run = fleet.run("lab-x,lab-y", model=model).succeeded()
    assert any(warning.startswith("lab-y: could not copy") for warning in run.warnings)
    assert "is a firewall blocking the connection?" in run.text
    assert served_checksum(nodes[1]) == checksum
    assert nodes[0].sh(OFFERS) == ""


def test_the_model_downloads_while_a_prebuilt_engine_spreads(fleet, nodes, tmp_path):
    model, checksum = fresh_model(tmp_path / "model")
    since = nodes[0].sh("date +%s")
    fleet.run("lab-x,lab-y", model=model, **new_engine(tmp_path)).succeeded()
    started = re.findall(r"Started llamafleet-job-(\w+)", nodes[0].sh(f"journalctl --since @{since}"))
    assert started[:3] == ["engine", "model", "offer"]
    assert [x.client for x in lab.control.requests(FILE, "cdn") if not x.range] == [nodes[0].address]
    assert [served_checksum(node) for node in nodes[:2]] == [checksum] * 2


@pytest.mark.slow
def test_that_early_download_still_asks_the_engine_first(fleet, nodes, tmp_path):
    folder = tmp_path / "model"
    model, _checksum = fresh_model(folder, mebibytes=96)
    path = folder / "fresh-F16.gguf"
    path.write_bytes(path.read_bytes().replace(b"blk.0.attn_q.", b"blk.0.attn_x.", 1))
    lab.control.publish(model, folder)
    run = fleet.run("lab-x,lab-y", "-v", model=model, **new_engine(tmp_path))
    run.failed("while the other nodes get llama.cpp", "so it was not downloaded", "blk.0.attn_q.weight")
    assert downloaders() == []
    assert all(node.answers() for node in nodes)


@pytest.mark.slow
def test_a_url_with_no_checksum_comes_once_too(fleet, nodes, tmp_path):
    model, checksum = fresh_model(tmp_path)
    lab.share(tmp_path / "fresh-F16.gguf")
    settings = {"model": f"{lab.FILES_URL}/fresh-F16.gguf?of={model}"}
    fleet.run("all", **settings).succeeded()
    assert len([request for request in lab.control.requests(FILE) if not request.range]) == 1
    assert [served_checksum(node) for node in nodes] == [checksum] * 3
    assert fleet.run("all", **settings).succeeded().changed == 0


@pytest.mark.slow
def test_sharing_can_be_turned_off(fleet, nodes, tmp_path):
    fleet.run("all", model=fresh_model(tmp_path)[0], share="no").succeeded()
    assert downloaders() == sorted(node.address for node in nodes)


@pytest.mark.slow
def test_a_neighbour_that_dies_is_a_warning(fleet, nodes, tmp_path):
    model, checksum = fresh_model(tmp_path)
    fleet.run("lab-x", model=model).succeeded()
    running = fleet.start("lab-x,lab-y", model=model, bandwidth_limit="2MB/s")
    running.wait_for("from lab-x: ")
    lab.power_cut("lab-x")
    assert "could not copy" in running.finish().succeeded().text
    assert served_checksum(nodes[1]) == checksum
    resumed = [x for x in lab.control.requests(FILE, "cdn") if x.client == nodes[1].address]
    assert 0 < sum(request.sent for request in resumed) < 23 * MIB
    nodes[0].wait_until_it_answers()


@pytest.mark.slow
def test_an_offer_ends_although_the_controller_dies(fleet, nodes, tmp_path):
    model, checksum = fresh_model(tmp_path)
    fleet.run("lab-x", model=model).succeeded()
    running = fleet.start("lab-x,lab-y", model=model, bandwidth_limit="2MB/s")
    running.wait_for("from lab-x: ")
    running.kill()
    assert nodes[0].sh(OFFERS)
    assert nodes[0].sh("ps -o user= -p $(pgrep -f 'agent-.* jo[b] offer-')").startswith("llamafl")
    url = f"https://{nodes[0].address}:28080/{checksum}"
    assert Node("lab-z").sh(f"curl -sk -o /dev/null -w '%{{http_code}}' {url}") == "401"
    nodes[0].wait_for(f'test -z "$({OFFERS})"', timeout=60)
    nodes[1].wait_for(f"test -d /var/lib/llamafleet/models/{checksum}")


@pytest.mark.slow
def test_a_neighbours_damaged_copy_is_not_taken(fleet, nodes, tmp_path):
    model, checksum = fresh_model(tmp_path)
    lab.control.fault(FILE, rate=4 * MIB, times=None)
    running = fleet.start("lab-x,lab-y", "--forks=1", model=model)
    stored = f"/var/lib/llamafleet/models/{checksum}/data.gguf"
    nodes[0].sh(f"timeout 120 sh -c 'until test -f {stored}; do sleep 0.05; done'")
    nodes[0].sh(f"printf damage | dd of={stored} bs=1 seek={20 * MIB} conv=notrunc")
    assert "it is corrupt" in running.finish().text
    assert nodes[1].sh(f"sha256sum {stored}").split()[0] == checksum


@pytest.mark.slow
def test_damage_that_only_a_rehash_finds_is_repaired_from_a_neighbour(fleet, nodes):
    fleet.run("all").succeeded()
    node = next(node for node in nodes if "taken_from" in node.engine)
    for name in ("engine/llama-server", "model/tiny-F16.gguf"):
        node.rot(f"{node.release}/{name}")
    lab.control.reset()
    assert fleet.run("all", verify=True).succeeded().text.count("is damaged, and will be replaced") == 2
    assert [request.path for request in lab.control.requests()] == []
    assert "taken_from" in node.engine
    assert node.answers()


@pytest.mark.slow
def test_two_instances_of_one_model_need_no_neighbour(fleet):
    vision = {"model": "lab/tiny-vision-GGUF"}
    instances = {"default": vision, "text": {**vision, "mmproj": "none", "port": 8081}}
    assert fleet.run("lab-z", instances=instances).succeeded().warnings == []
    fleet.run("lab-z", remove_instances=True).succeeded()


@pytest.mark.slow
def test_the_bandwidth_is_capped(fleet, tmp_path):
    running = fleet.start("lab-z", model=fresh_model(tmp_path)[0], bandwidth_limit="16 Mbit/s")
    running.wait_for("fetching fresh-F16.gguf")
    started = time.monotonic()
    running.wait_for("PLAY [Restart")
    assert time.monotonic() - started > 6  # of 12 s in all; no machine is too slow for a lower bound
    running.finish().succeeded()


@pytest.mark.slow
def test_another_class_compiles_for_itself_and_so_does_a_node_behind_a_firewall(fleet, nodes):
    options = {"cmake_options": {"LLAMA_USE_PREBUILT_UI": False, "UNUSED": "a new build"}}
    nodes[2].pretend_another_cpu()
    try:
        with nodes[0].cut_off(nodes[1]), nodes[1].cut_off(nodes[0]):
            run = fleet.run("all", **options).succeeded()
    finally:
        nodes[2].sh("umount /proc/cpuinfo")
    assert run.text.count("- compile llama.cpp") == 2
    assert run.text.count("could not copy llama.cpp") == 1
    assert ["taken_from" in node.engine for node in nodes] == [False] * 3


@pytest.mark.slow
def test_a_compile_that_fails_twice_is_not_tried_again(fleet, nodes):
    run = fleet.run("all", version="broken").failed("could not get llama.cpp broken for cpu, so this node did not try")
    logs = [node.sh("cat /var/lib/llamafleet/fleet-cache/build.log || true") for node in nodes]
    assert sum("never_declared" in log for log in logs) == 2, run.text
    assert all(node.answers() for node in nodes)
