import contextlib
import os
import shutil
import subprocess

import pytest

import lab
from lab import source
from lab.common import ADDRESS, NAME, PORTS, sha256
from lab.fleet import another_archive, fresh_model


@pytest.fixture
def offline(nodes):
    """They keep their package mirror."""
    with contextlib.ExitStack() as stack:
        for node in nodes:
            stack.enter_context(node.cut_off("hub", "cdn", "git"))
        yield nodes


def beside_inventory(fleet, path):
    return os.path.relpath(path, fleet.inventories[1].parent)


def test_the_controller_fetches_once_and_hands_in(fleet, offline, tmp_path):
    model, checksum = fresh_model(tmp_path / "model")
    archive = another_archive(tmp_path)
    lab.share(archive)
    settings = {"model": model, "engine": "archive", "archive_sha256": sha256(archive)}
    run = fleet.run("lab-x,lab-y", archive_url=f"{lab.FILES_URL}/{archive.name}", **settings).succeeded()
    assert run.text.count("from the controller, as this node") == 2
    whole = [x.client for x in lab.control.requests() if x.sent > 2**20 and not x.range]
    assert whole == [ADDRESS] * 2
    for node in offline[:2]:
        assert node.sh(f"sha256sum {node.release}/model/*").split()[0] == checksum
        assert node.answers()


@pytest.mark.slow
def test_files_on_the_controller_are_handed_in(fleet, offline, tmp_path):
    _, checksum = fresh_model(tmp_path / "my models")
    archive = another_archive(tmp_path)
    settings = {"engine": "archive", "archive_url": str(archive), "archive_sha256": sha256(archive)}
    settings["model"] = beside_inventory(fleet, tmp_path / "my models/fresh-F16.gguf")
    lines = [
        line for line in fleet.run("all", **settings).succeeded().output.splitlines() if "from the controller" in line
    ]
    assert [line.split()[1] for line in lines] == ["copy", "copying", "copying"]  # the plan's step, and the two files
    assert {node.sh(f"sha256sum {node.release}/model/*").split()[0] for node in offline} == {checksum}
    assert sha256(tmp_path / "my models/fresh-F16.gguf") == checksum
    shutil.rmtree(tmp_path)
    assert fleet.run("all", **settings).succeeded().changed == 0


@pytest.mark.slow
@pytest.mark.parametrize("given", ["url", "archive"])
def test_the_source_is_handed_in(fleet, offline, tmp_path, given):
    url = f"http://{ADDRESS}:{PORTS['git']}/llama.cpp.git"
    if given == "archive":
        url = str(tmp_path / "v1.1.0.tar.gz")
        subprocess.run(["git", "archive", "--prefix=src/", "-o", url, source.TAG], cwd=source.repository(), check=True)
    assert "from the controller, as this node" in fleet.run("lab-x", source_url=url).succeeded().text
    assert offline[0].engine["commit"] == (source.commit() if given == "url" else None)


@pytest.mark.slow
def test_what_neither_has_is_refused_with_both_reasons(fleet, nodes):
    fleet.run("lab-z", model="/srv/none.gguf").failed("On the node: /srv/none.gguf is not a file", "On the controller:")
    assert nodes[2].answers()


@pytest.mark.slow
def test_a_wrong_checksum_of_a_file_on_the_controller_is_named(fleet, tmp_path):
    _, checksum = fresh_model(tmp_path)
    fleet.run("lab-z", model=str(tmp_path / "fresh-F16.gguf"), model_sha256="a" * 64).failed(f"has SHA-256 {checksum}")


@pytest.mark.slow
def test_the_controller_needs_no_hub(fleet, tmp_path):
    fleet.run("all", model=fresh_model(tmp_path)[0], hf_endpoint=f"http://{NAME}:{PORTS['hub']}").succeeded()
    assert ADDRESS not in {request.client for request in lab.control.requests()}
