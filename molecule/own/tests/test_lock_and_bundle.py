"""lab-n1 and lab-d1 serve what is locked and bundled. Tests change only copies of that site, and the other hosts."""

import re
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


def boot_bare_hosts():
    lab.up(lab.Host("lab-n2"), lab.Host("lab-d2", docker=True))


@pytest.fixture(scope="module")
def locked_site(site):
    (site.folder / "chat.jinja").write_text("{{ messages[0].content }} locked")
    site.serve(args="--chat-template-file chat.jinja", hf_token=lab.HUB_TOKEN)
    site.run(SERVING).succeeded()
    site.run(SERVING, "--check", playbook="lock.yml").succeeded()
    assert not site.lock.exists()
    starts = [Node(name).start for name in SERVING.split(",")]
    site.run("all", playbook="lock.yml").succeeded()
    assert site.run(SERVING).succeeded().changed == 0
    assert [Node(name).start for name in SERVING.split(",")] == starts
    assert Node("lab-n2").sh("ls -d /var/lib/llamafleet 2> /dev/null || true") == ""
    return site


@pytest.fixture
def own_site(locked_site, tmp_path):
    return locked_site.copy_to(tmp_path / "elsewhere")


@pytest.fixture
def bundled_site(own_site):
    own_site.run(SERVING, playbook="bundle.yml", bundle="bundle").succeeded()
    lab.control.reset()
    return own_site


def test_the_lock_has_what_the_fleet_runs(locked_site):
    locked = yaml.safe_load(locked_site.lock.read_text())
    assert list(locked["engines"].values()) == [source.commit()]
    assert Node("lab-d1").engine["image"].endswith(*locked["images"].values())
    assert locked["models"]["lab/tiny-GGUF:F16"]["files"] == {
        "tiny-F16.gguf": sha256(lab.models.tiny() / "tiny-F16.gguf")
    }
    assert locked["side_files"] == {
        "./chat.jinja": {"files": {"chat.jinja": sha256(locked_site.folder / "chat.jinja")}}
    }
    assert KEY not in locked_site.lock.read_text() and lab.HUB_TOKEN not in locked_site.lock.read_text()


def test_only_the_entry_that_is_asked_for_moves(own_site):
    before = yaml.safe_load(own_site.lock.read_text())
    lab.control.publish("lab/tiny-GGUF", lab.models.tiny(seed=2))
    (own_site.folder / "chat.jinja").write_text("{{ messages[0].content }} moved")
    own_site.run("lab-n1").failed("chat.jinja is not the file that the lock has", "llama_update_lock='./chat.jinja'")
    own_site.run("lab-n1", playbook="lock.yml", update_lock="./chat.jinja,./typo").failed("./typo, which is none")
    after = yaml.safe_load(own_site.lock.read_text())
    assert [section for section in after if after[section] != before[section]] == ["side_files"]


@pytest.mark.slow
def test_a_bundle_resumes_verifies_and_copies_nothing_twice(own_site):
    lab.control.publish("lab/tiny-GGUF", lab.models.tiny(seed=2))
    # After the model's header, which is read first. Each cut costs a pause, so the large image gets few.
    cuts = {"*.gguf": 300_000, "*/blobs/*": 20_000_000}
    for path, size in cuts.items():
        lab.control.fault(path, cut_after=size, times=None)
    own_site.run("all", playbook="bundle.yml", bundle="bundle").succeeded()
    for path, size in cuts.items():
        assert f"bytes={size}-" in [request.range for request in lab.control.requests(path)]
    model = own_site.folder / "bundle/files" / sha256(lab.models.tiny() / "tiny-F16.gguf")
    model.write_bytes(b"rot" + model.read_bytes()[3:])
    lab.control.reset()
    own_site.run("all", playbook="bundle.yml", bundle="bundle").succeeded()
    assert sha256(model) == model.name
    assert {request.path.rpartition("/")[2] for request in contacts()} == {"tiny-F16.gguf"}


def test_bare_nodes_serve_from_the_bundle_on_another_controller_and_contact_no_origin(bundled_site):
    boot_bare_hosts()
    (bundled_site.folder / "chat.jinja").unlink()
    with Node("lab-n2").cut_off(*ORIGINS), Node("lab-d2").cut_off(*ORIGINS):
        bundled_site.run(BARE, bundle="bundel").failed("bundel, which is no folder")
        run = bundled_site.run(BARE, bundle="bundle").succeeded()
        assert bundled_site.run(BARE, bundle="bundle").succeeded().changed == 0
    assert "The bundle holds no packages" in run.text
    assert run.text.count("copying lab/tiny-GGUF:F16 from the bundle") == 1
    assert contacts() == []
    for node in map(Node, BARE.split(",")):
        assert (
            node.request("/apply-template", {"messages": [{"role": "user", "content": "hi"}]})[1]["prompt"]
            == "hi locked"
        )
        assert node.answers()
    assert Node("lab-n2").engine["commit"] == source.commit()
    assert Node("lab-n2").sh("command -v g++ || true") == ""


@pytest.mark.slow
def test_an_image_enters_the_fleet_once_and_is_loaded_again_when_docker_loses_it(bundled_site):
    boot_bare_hosts()
    copied = re.compile(r"copying [^\n]*/llama.cpp:server from the bundle")
    assert copied.search(bundled_site.run("lab-d2", bundle="bundle").succeeded().output)
    bundled_site.run("lab-d1", playbook="uninstall.yml").succeeded()
    assert not copied.search(bundled_site.run("docker", bundle="bundle").succeeded().output)
    node = Node("lab-d1")
    node.sh(f"systemctl stop {node.unit}; docker rmi --force {node.engine['image']}")
    bundled_site.run("lab-d1", bundle="bundle").succeeded()
    assert (node.answers(), contacts()) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("awx", [False, True])
def test_a_node_that_is_added_later_gets_the_locked_bytes_or_a_refusal(own_site, tmp_path, awx):
    model, checksum = fresh_model(tmp_path / "first")
    lab.share(shutil.copy(tmp_path / "first/fresh-F16.gguf", tmp_path / f"by-url-{awx}.gguf"))
    url, node = f"{lab.FILES_URL.replace(ADDRESS, NAME)}/by-url-{awx}.gguf", Node("lab-n2")
    own_site.run("lab-n2", model=model).failed(f"no entry for {model}. Run lock.yml")
    for each in (model, url):
        own_site.run("lab-n2", playbook="lock.yml", model=each).succeeded()
    fresh_model(tmp_path / "second", repository=model)
    lab.share(shutil.copy(tmp_path / "second/fresh-F16.gguf", tmp_path / f"by-url-{awx}.gguf"))
    own_site.run("lab-n2", model=url).failed("has SHA-256", "llamafleet.lock")
    if awx:  # it writes the inventory somewhere else, and runs in the project
        project = shutil.copytree(own_site.folder, tmp_path / "project/inventories/site").parents[1]
        (project / "site.yml").write_text("- import_playbook: llamafleet.llamacpp.site")
        (project / "ansible.cfg").write_text(f"[defaults]\ncollections_path = {lab.common.PROJECT}/collections")
        job = type(own_site)(shutil.copy(own_site.inventories[0], tmp_path / "hosts.yml").parent)
        job.run("lab-n2", "-e", "awx_job_id=1", project=project, model=model).succeeded()
    else:
        own_site.run("lab-n2", model=model).succeeded()
    assert node.sh(f"sha256sum {node.release}/model/*").split()[0] == checksum


@pytest.mark.slow
def test_a_lock_and_a_bundle_are_made_without_the_nodes_and_compiled_offline(locked_site, tmp_path):
    away = type(locked_site)(tmp_path)
    away.serve(version=source.EARLIER_TAG, bundle="bundle")
    for playbook in ("lock.yml", "bundle.yml"):
        run = away.run("native", "-e", "ansible_host=gone.example", playbook=playbook).succeeded()
        assert "only its settings count" in run.text
    lab.control.reset()
    assert "will lack the chat page" in away.run("native").succeeded().text
    assert (Node("lab-n2").answers(), contacts()) == (True, [])
    locked_site.run("native", version=source.TAG).succeeded()  # or they would keep the earlier version


@pytest.mark.slow
def test_a_merge_conflict_refuses_all_but_a_rollback(own_site):
    own_site.run("lab-n2").succeeded()
    own_site.lock.write_text(own_site.lock.read_text().replace("models:", "<<<<<<< HEAD\nmodels:"))
    for playbook in ("site.yml", "lock.yml"):
        own_site.run("lab-n2", playbook=playbook).failed("holds a merge conflict")
    own_site.run("lab-n2", playbook="rollback.yml").succeeded()
