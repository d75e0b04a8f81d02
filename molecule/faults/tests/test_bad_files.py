import tarfile

import pytest

import lab
from lab import sparse
from lab.common import sha256
from lab.fleet import Node, fresh_model, project_with_unit

MIB = 2**20
FILE = "*/fresh-F16.gguf"
slow = pytest.mark.slow


@pytest.fixture
def node(fleet):
    return Node("lab-2")


@pytest.mark.parametrize(
    "faults",
    [
        [{"cut_after": 9 * MIB, "times": None}],
        pytest.param([{"stall_after": 9 * MIB, "times": 2}], marks=slow),
        pytest.param([{"cut_after": 9 * MIB, "ignore_ranges": True, "times": 2}, {"ignore_ranges": True}], marks=slow),
    ],
    ids=["cut", "stalled", "ranges ignored"],
)
def test_a_download_that_can_be_repaired_is(fleet, node, tmp_path, faults):
    model, checksum = fresh_model(tmp_path)
    for fault in faults:
        lab.control.fault(FILE, **fault)
    fleet.run(node.name, model=model).succeeded()
    assert node.sh(f"sha256sum {node.release}/model/*").split()[0] == checksum
    assert any(request.range and not request.range.startswith("bytes=0-") for request in lab.control.requests(FILE))
    assert node.answers()


@pytest.mark.parametrize(
    ("fault", "told"),
    [({"corrupt": True}, "it is corrupt"), pytest.param({"html": True}, "HTML page", marks=slow)],
    ids=["corrupt", "html"],
)
def test_a_wrong_download_is_never_published(fleet, node, stays_up, tmp_path, fault, told):
    model, checksum = fresh_model(tmp_path)
    lab.control.fault(FILE, times=None, **fault)
    with stays_up(node):
        fleet.run(node.name, model=model).failed(told, "llama_model")
    assert node.sh(f"find /var/lib/llamafleet -name '*{checksum}*'") == ""


def test_a_model_that_the_engine_cannot_load_is_refused_before_its_download(fleet, node, stays_up, tmp_path):
    path = sparse.write_llama(tmp_path / "fresh-F16.gguf", 100 * MIB)
    with path.open("r+b") as file:
        file.seek(file.read(MIB).index(b"blk.1.attn_k"))
        file.write(b"blk.1.attn_x")
    lab.control.publish("lab/misnamed-GGUF", tmp_path)
    with stays_up(node):
        fleet.run(node.name, model="lab/misnamed-GGUF").failed("not downloaded", "blk.1.attn_k", "newer llama_version")
    assert {bool(request.range) for request in lab.control.requests(FILE)} == {True}


@slow
def test_a_full_disk(fleet, node, stays_up, tmp_path):
    model, _ = fresh_model(tmp_path, mebibytes=100)
    node.sh("mkdir -p /srv/small && mount -t tmpfs -o size=400m,mode=755 small /srv/small")
    settings = {"model": model, "data_dir": "/srv/small"}
    with stays_up(node):
        lab.control.fault(FILE, rate=20 * MIB, times=None)
        running = fleet.start(node.name, **settings)
        node.wait_for("find /srv/small/fleet-cache -name '*.partial' -size +30M | grep -q .")
        node.sh("cat /dev/zero > /srv/small/filler || true")
        running.finish().failed("filled up", "llama_data_dir")
        fleet.run(node.name, **settings).failed("Not enough disk space", "llama_data_dir")
    node.sh("umount /srv/small")


def test_damage_that_leaves_the_stamp_is_found_by_llama_verify(fleet, node):
    fleet.run(node.name).succeeded()
    model = node.sh(f"readlink -f {node.release}/model/*")
    whole = node.sh(f"sha256sum {model}")
    node.rot(model)
    assert fleet.run(node.name).succeeded().changed == 0
    started = node.start
    fleet.run(node.name, verify=True).succeeded()
    assert (node.sh(f"sha256sum {model}"), node.start != started) == (whole, True)


@slow
def test_a_damaged_engine_and_release_are_repaired(fleet, node):
    node.sh(f"truncate -s 100 {node.release}/keys; rm {node.release}/engine/libmtmd.so*; systemctl kill {node.unit}")
    fleet.run(node.name).succeeded()
    assert node.answers()


@slow
def test_an_archive_cannot_write_outside_its_folder(fleet, node, stays_up, tmp_path):
    with tarfile.open(tmp_path / "escape.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../../../../../srv/escaped"))
    lab.share(tmp_path / "escape.tar.gz")
    where = {"archive_url": f"{lab.FILES_URL}/escape.tar.gz", "archive_sha256": sha256(tmp_path / "escape.tar.gz")}
    with stays_up(node):
        fleet.run(node.name, **where).failed("outside its folder")
    node.sh("test ! -e /srv/escaped")


@pytest.mark.slow
def test_a_new_unit_file_gets_a_trial_too(fleet, node, stays_up, tmp_path):
    installed = "cat /etc/systemd/system/llamafleet@.service"
    before = node.sh(installed)
    with stays_up(node, restarts=True):
        bad = project_with_unit(tmp_path / "bad", "RootDirectory=/nonexistent")
        fleet.run(node.name, project=bad).failed("the unit file", "The previous release is serving again")
    assert (node.sh(installed), node.show("RootDirectory")) == (before, "")

    with stays_up(node, restarts=True):
        fleet.run(node.name, project=project_with_unit(tmp_path / "good", "Nice=1")).succeeded()
    assert "Nice=1" in node.sh(installed)
    assert node.show("FragmentPath") == "/etc/systemd/system/llamafleet@.service"
    fleet.run(node.name).succeeded()


def test_a_newer_format_is_refused_and_not_rewritten(fleet, node, stays_up):
    manifest = f"{node.release}/manifest.json"
    node.sh(f"""sed -i 's/"format": 2/"format": 3/' {manifest}""")
    with stays_up(node):
        for playbook in ("site.yml", "uninstall.yml"):
            fleet.run(node.name, playbook=playbook).failed("newer llamafleet.llamacpp", "Upgrade the collection")
    node.sh(f"""grep -q '"format": 3' {manifest} && sed -i 's/"format": 3/"format": 2/' {manifest}""")
