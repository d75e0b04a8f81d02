"""These run in order. lab-n1 and lab-d1 serve already, and lab-n2 and lab-d2 are bare."""

import shutil

import pytest
import yaml

import lab
from lab import source
from lab.common import ADDRESS, NAME, sha256
from lab.fleet import KEY, Node, fresh_model

SERVING, BARE = "lab-n1,lab-d1", "lab-n2,lab-d2"
ORIGINS = ("hub", "cdn", "git", "registry")


def contacts():
    return [request for request in lab.control.requests() if request.service in ORIGINS]


def test_locking_writes_what_the_fleet_runs_and_changes_no_node(site, stays_up):
    (site.folder / "chat.jinja").write_text("{{ messages[0].content }} locked")
    site.serve(args="--chat-template-file chat.jinja", hf_token=lab.HUB_TOKEN)
    site.run(SERVING).succeeded()
    site.run(SERVING, "--check", playbook="lock.yml").succeeded()
    assert not site.lock.exists()
    with stays_up(Node("lab-n1")), stays_up(Node("lab-d1")):
        site.run("all", playbook="lock.yml").succeeded()
        assert site.run(SERVING).succeeded().changed == 0
    assert Node("lab-n2").sh("ls -d /var/lib/llamafleet 2> /dev/null || true") == ""
    locked = yaml.safe_load(site.lock.read_text())
    assert list(locked["engines"].values()) == [source.commit()]
    assert Node("lab-d1").engine["image"].endswith(*locked["images"].values())
    assert locked["models"]["lab/tiny-GGUF:F16"]["files"] == {
        "tiny-F16.gguf": sha256(lab.models.tiny() / "tiny-F16.gguf")
    }
    assert locked["side_files"] == {"./chat.jinja": {"files": {"chat.jinja": sha256(site.folder / "chat.jinja")}}}
    assert KEY not in site.lock.read_text() and lab.HUB_TOKEN not in site.lock.read_text()


def test_only_the_entry_that_is_asked_for_moves(site):
    before = yaml.safe_load(site.lock.read_text())
    lab.control.publish("lab/tiny-GGUF", lab.models.tiny(seed=2))
    (site.folder / "chat.jinja").write_text("{{ messages[0].content }} moved")
    site.run("lab-n1").failed("chat.jinja is not the file that the lock has", "llama_update_lock='./chat.jinja'")
    site.run("lab-n1", playbook="lock.yml", update_lock="./chat.jinja,./typo").failed("./typo, which is none")
    after = yaml.safe_load(site.lock.read_text())
    assert [section for section in after if after[section] != before[section]] == ["side_files"]


def test_a_bundle_resumes_verifies_and_copies_nothing_twice(site):
    lab.control.publish("lab/tiny-GGUF", lab.models.tiny(seed=2))
    model_and_image = ("*.gguf", "*/blobs/*")
    for path in model_and_image:
        lab.control.fault(path, cut_after=300_000, times=None)  # after the model's header, which is read first
    site.run("all", playbook="bundle.yml", bundle="bundle").succeeded()
    for path in model_and_image:
        assert "bytes=300000-" in [request.range for request in lab.control.requests(path)]
    model = site.folder / "bundle/files" / sha256(lab.models.tiny() / "tiny-F16.gguf")
    model.write_bytes(b"rot" + model.read_bytes()[3:])
    lab.control.reset()
    site.run("all", playbook="bundle.yml", bundle="bundle").succeeded()
    assert sha256(model) == model.name
    assert {request.path.rpartition("/")[2] for request in contacts()} == {"tiny-F16.gguf"}


def test_bare_nodes_serve_from_the_bundle_on_another_controller_and_contact_no_origin(site, tmp_path):
    moved = type(site)(shutil.copytree(site.folder, tmp_path / "elsewhere"))
    (moved.folder / "chat.jinja").unlink()
    with Node("lab-n2").cut_off(*ORIGINS), Node("lab-d2").cut_off(*ORIGINS):
        moved.run(BARE, bundle="bundel").failed("bundel, which is no folder")
        run = moved.run(BARE, bundle="bundle").succeeded()
        assert moved.run(BARE, bundle="bundle").succeeded().changed == 0
    assert "The bundle holds no packages" in run.text
    assert run.text.count("copying lab/tiny-GGUF:F16 from the bundle") == 1
    assert contacts() == []
    for node in map(Node, BARE.split(",")):
        assert (
            node.request("/apply-template", {"messages": [{"role": "user", "content": "hi"}]})[1]["prompt"]
            == "hi moved"
        )
        assert node.answers()
    assert Node("lab-n2").engine["commit"] == source.commit()
    assert Node("lab-n2").sh("command -v g++ || true") == ""


@pytest.mark.slow
def test_an_image_enters_the_fleet_once_and_is_loaded_again_when_docker_loses_it(site):
    site.run("lab-d1", playbook="uninstall.yml").succeeded()
    assert (
        "/llama.cpp:server from the bundle"
        not in site.run("docker", bundle="bundle").succeeded().text.partition("Choose where")[2]
    )
    node = Node("lab-d1")
    node.sh(f"systemctl stop {node.unit}; docker rmi --force {node.engine['image']}")
    site.run("lab-d1", bundle="bundle").succeeded()
    assert (node.answers(), contacts()) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("awx", [False, True])
def test_a_node_that_is_added_later_gets_the_locked_bytes_or_a_refusal(site, tmp_path, awx):
    model, checksum = fresh_model(tmp_path / "first")
    lab.share(shutil.copy(tmp_path / "first/fresh-F16.gguf", tmp_path / f"by-url-{awx}.gguf"))
    url, node = f"{lab.FILES_URL.replace(ADDRESS, NAME)}/by-url-{awx}.gguf", Node("lab-n2")
    site.run("lab-n2", model=model).failed(f"no entry for {model}. Run lock.yml")
    for each in (model, url):
        site.run("lab-n2", playbook="lock.yml", model=each).succeeded()
    fresh_model(tmp_path / "second", repository=model)
    lab.share(shutil.copy(tmp_path / "second/fresh-F16.gguf", tmp_path / f"by-url-{awx}.gguf"))
    site.run("lab-n2", model=url).failed("has SHA-256", "llamafleet.lock")
    if awx:  # it writes the inventory somewhere else, and runs in the project
        project = shutil.copytree(site.folder, tmp_path / "project/inventories/site").parents[1]
        (project / "site.yml").write_text("- import_playbook: llamafleet.llamacpp.site")
        (project / "ansible.cfg").write_text(f"[defaults]\ncollections_path = {lab.common.PROJECT}/collections")
        job = type(site)(shutil.copy(site.inventories[0], tmp_path / "hosts.yml").parent)
        job.run("lab-n2", "-e", "awx_job_id=1", project=project, model=model).succeeded()
    else:
        site.run("lab-n2", model=model).succeeded()
    assert node.sh(f"sha256sum {node.release}/model/*").split()[0] == checksum


@pytest.mark.slow
def test_a_lock_and_a_bundle_are_made_without_the_nodes_and_compiled_offline(site, tmp_path):
    away = type(site)(tmp_path)
    away.serve(version=source.EARLIER_TAG, bundle="bundle")
    for playbook in ("lock.yml", "bundle.yml"):
        run = away.run("native", "-e", "ansible_host=gone.example", playbook=playbook).succeeded()
        assert "only its settings count" in run.text
    lab.control.reset()
    assert "will lack the chat page" in away.run("native").succeeded().text
    assert (Node("lab-n2").answers(), contacts()) == (True, [])


@pytest.mark.slow
def test_a_merge_conflict_refuses_all_but_a_rollback(site):
    site.lock.write_text(site.lock.read_text().replace("models:", "<<<<<<< HEAD\nmodels:"))
    for playbook in ("site.yml", "lock.yml"):
        site.run("lab-n2", playbook=playbook).failed("holds a merge conflict")
    site.run("lab-n2", playbook="rollback.yml").succeeded()
