"""The old releases in these tests are planned and stored by the released code."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files, layout, store
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.layout import Instance
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.agents import agent_name
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import NO_KEY
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.recipe import engine_name
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import Route
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.spec import RELEASE_FORMAT, WorkerSpec
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._migration import format_1, gateway_1
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases import agents
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases.release import Release
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan import node_files
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.spec import worker_name
from lab import released, sparse
from unit import states

IMAGES = {engine_name({"kind": "image", "image": "ghcr.io/ggml-org/llama.cpp:server-v1.0.0"}): True}
TLS = {
    "llama_tls_cert": "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
    "llama_tls_key": "-----BEGIN PRIVATE KEY-----\nBBBB\n-----END PRIVATE KEY-----\n",
}


def case(board="cpu", version="v1.0.0", how=None, **variables):
    return {"board": board, "variables": {"llama_version": version, **variables}, "how": how or {}, "engines": IMAGES}


FIRST = {
    "cpu": case(),
    "orin": case("orin-nano-jp6"),
    "spark": case("spark"),
    "card": case("nvidia"),
    "docker": case(llama_runtime="docker"),
    "tls": case(**TLS),
    "flags": case(llama_parallel=2, llama_ctx_size="4k", llama_threads=4, llama_args="--temp 0.2 --no-warmup"),
}
TWO_MODELS = {"coder": {"model": "lab/tiny-GGUF:F16", "alias": "gpt-4o"}, "chat": {"model": "lab/tiny-GGUF:Q8_0"}}
SECOND = FIRST | {
    "gateway": case(how={"gated": True}, llama_web_ui=False),
    "names": case(llama_alias=["tiny", "gpt-4o"]),
    "sleeps": case(version="v1.1.0", llama_idle_timeout=600),
    "speculates": case("spark", "v1.1.0", llama_profile="qwen-coder-3b", llama_model="lab/tiny-GGUF:F16"),
    "router": case(version="v1.1.0", llama_model="", llama_models=TWO_MODELS),
}
CASES = {"0.1.0": FIRST, "0.2.0": SECOND | {"head": {"worker": "head"}, "worker": {"worker": "w"}}}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """By version: the folder that it has filled, and its orders."""
    result = {}
    for version in released.COMMITS:
        root, tree = tmp_path_factory.mktemp(version), released.tree(version)
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("as_released.py")],
            input=json.dumps([str(root), CASES[version]]),
            env=os.environ | {"PYTHONPATH": f"{tree}/collections:{tree}/tests"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        result[version] = root, json.loads(done.stdout)
    return result


@pytest.mark.parametrize(
    ("version", "name"), [*(("0.1.0", name) for name in FIRST), *(("0.2.0", name) for name in SECOND)]
)
def test_an_old_release_is_what_its_settings_give_today(stored, version, name):
    """Or the first run would take it for a change, and a rollback would lose the release before it."""
    given = CASES[version][name]
    state = states.idle(states.bare(given["board"], engines=IMAGES))
    old = Release.at(stored[version][0] / "releases" / name).spec
    running = states.serving(given["variables"], given["board"], gated=bool(given["how"]))["instances"]["default"]
    # A damaged release is written again, which shows the spec.
    state["instances"]["default"] = running | {"release": running["release"] | {"spec": old, "untouched": False}}
    state["engines"] = {**IMAGES, engine_name(old["engine"]): True}
    (order,) = states.plan(given["variables"], state, **given["how"]).work["releases"]
    assert old == order["spec"]


def test_a_worker_keeps_its_name_and_its_head(stored):
    root, orders = stored["0.2.0"]
    head, worker = (Release.at(root / "releases" / name) for name in ("head", "worker"))
    name = orders["worker"]["instance"]
    assert [known["instance"] for known in head.spec["workers"]] == [name]
    assert set(worker.spec) == set(WorkerSpec.__annotations__)
    template = {key: value for key, value in worker.spec.items() if key not in ("host", "port", "head")}
    template["flags"] = [(flag, value) for flag, value in template["flags"] if flag not in ("--host", "--port")]
    link = {"head": worker.spec["head"]["address"], "worker": worker.spec["host"]}
    inputs = [{}, worker.spec["head"], link, worker.manifest["memory"], head.engine.name]
    assert worker_name(template, inputs, [name]) == name
    assert worker_name(template, [{"CHANGED": "1"}, *inputs[1:]], [name]) != name


class PowerCutError(Exception):
    pass


class OldNode:
    """The instances `default` and `unlisted` run, and `stopped` does not."""

    def __init__(self, root, source, version, monkeypatch):
        for name, path in {"STATE": "state", "RUN": "run", "AGENTS": "agents", "AGENT": "shared"}.items():
            monkeypatch.setattr(layout, name, root / path)
        monkeypatch.setattr(layout, "NEEDRESTART", root / "needrestart.conf")
        self.root = root
        layout.AGENTS.mkdir(parents=True)
        shutil.copy(source / "agent", layout.AGENT)
        self.old_agent, self.new_agent = (
            layout.AGENTS / agent_name(content) for content in (layout.AGENT.read_bytes(), node_files.agent("python"))
        )
        self.new_agent.write_bytes(node_files.agent("python"))
        monkeypatch.setattr(sys, "argv", [str(self.new_agent)])
        for name in ("default", "unlisted", "stopped"):
            instance = Instance(name)
            for link, release in ((instance.current, "cpu"), (instance.previous, "flags")):
                files.link(link, shutil.copytree(source / "releases" / release, instance.releases / release))
            if version != "0.1.0":
                shutil.copy(layout.AGENT, self.old_agent)
                for link in (instance.current / "agent", instance.previous / "agent", instance.agent):
                    files.link(link, self.old_agent)

    def pass_trial(self):
        """What staging and the hook `commit` leave."""
        instance = Instance("default")
        draft = store.draft(instance.releases / "new")
        store.save_manifest(draft, store.seal(draft, Release.at(instance.current).manifest), RELEASE_FORMAT)
        store.put_in_place(draft, instance.releases / "new")
        assert format_1.has_old_shared_agent()
        agents.become_shared()
        files.link(instance.releases / "new/agent", self.new_agent)
        files.link(instance.current, instance.releases / "new")

    def releases(self):
        return [Release.at(path) for path in sorted(layout.STATE.glob("instances/*/releases/*"))]

    def contents(self):
        return {release.path: (release.spec, release.secrets(), release.editions()) for release in self.releases()}


def format_of(release):
    return json.loads((release.path / store.MANIFEST).read_text())["format"]


@pytest.fixture(params=released.COMMITS)
def new_node(request, stored, tmp_path, monkeypatch):
    numbers = itertools.count()
    return lambda: OldNode(tmp_path / str(next(numbers)), stored[request.param][0], request.param, monkeypatch)


def test_nothing_is_converted_before_the_new_agent_has_answered(new_node):
    node = new_node()
    format_1.link_agents()
    format_1.finish(Instance.all())
    assert {(format_of(release), agents.agent_of(release)) for release in node.releases()} == {(1, node.old_agent)}
    assert {instance.agent.resolve() for instance in Instance.all()} == {node.old_agent}
    assert layout.AGENT.read_bytes() == node.old_agent.read_bytes()


def test_an_old_release_that_the_new_agent_has_started_is_proof_too(new_node):
    node = new_node()
    format_1.link_agents()
    files.link(Instance("stopped").current / "agent", node.new_agent)
    format_1.finish(Instance.all())
    assert {(format_of(release), agents.agent_of(release)) for release in node.releases()} == {(2, node.new_agent)}


def test_an_undo_brings_back_the_old_shared_agent_only_if_it_can_read_all_that_runs(new_node):
    node, instance = new_node(), Instance("default")
    format_1.link_agents()
    node.pass_trial()
    format_1.restore_shared_agent()
    assert layout.AGENT.read_bytes() == node.new_agent.read_bytes()
    files.link(instance.current, instance.releases / "cpu")
    format_1.restore_shared_agent()
    assert layout.AGENT.read_bytes() == node.old_agent.read_bytes()


@contextlib.contextmanager
def power_for(renames, monkeypatch):
    """Every lasting write ends with a rename."""
    replace, count = Path.replace, itertools.count()

    def failing(path, target):
        if next(count) >= renames:
            raise PowerCutError
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        yield


def test_a_power_cut_at_any_write_leaves_each_release_with_an_agent_that_reads_it(new_node, monkeypatch):
    for renames in range(100):
        node, was_cut = new_node(), False
        format_1.link_agents()
        node.pass_trial()
        before = node.contents()
        try:
            with power_for(renames, monkeypatch):
                format_1.finish(Instance.all())
        except PowerCutError:
            was_cut = True
        assert node.contents() == before
        assert (2, node.old_agent) not in {
            (format_of(release), agents.agent_of(release)) for release in node.releases()
        }
        format_1.finish(Instance.all())
        agents.remove_unused()
        assert node.contents() == before
        assert {(format_of(release), agents.agent_of(release)) for release in node.releases()} == {(2, node.new_agent)}
        assert list(layout.AGENTS.iterdir()) == [node.new_agent]
        if not was_cut:
            break
    assert (was_cut, renames > 12) == (False, True)


def test_what_reads_only_format_1_refuses_a_converted_release(new_node):
    node = new_node()
    node.pass_trial()
    format_1.finish(Instance.all())
    with pytest.raises(FleetError, match="newer llamafleet"):
        store.manifest(Instance("stopped").current)


def test_a_pin_of_the_first_release_gets_the_tensors_of_its_file(stored, tmp_path):
    pin = stored["0.1.0"][1]["cpu"]["pin"]
    assert format_1.read_pin(pin, str(tmp_path))["resolution"]["header"]["block_tensors"] is None
    entry = tmp_path / "models" / pin["resolution"]["files"][0]["sha256"]
    entry.mkdir(parents=True)
    tensors = read_local(sparse.write_llama(entry / "data.gguf", 256 * 2**20))[0].header["block_tensors"]
    completed = format_1.read_pin(pin, str(tmp_path))
    assert tensors
    assert completed["resolution"]["header"] == pin["resolution"]["header"] | {"block_tensors": tensors}
    assert completed["name"] == pin["name"]


@pytest.mark.parametrize(("key_tags", "grant"), [(["AB"], {"AB"}), ([], {NO_KEY})])
def test_a_route_of_the_first_release_takes_the_gateways_keys(key_tags, grant, tmp_path, monkeypatch):
    old = {"node": "a", "model": "m", "address": "a", "ipv4": True, "port": 1, "tls": False, "slots": 1}
    monkeypatch.setattr(gateway_1, "_ROUTES", tmp_path / "routes.json")
    files.save(tmp_path / "routes.json", {"routes": [old | {"backend": "b", "server": "s"}], "key_tags": key_tags})
    (route,), access = gateway_1.read_table()
    assert (route["key_tags"], access.grant("a", route["instance"])) == (key_tags, grant)
    assert set(route) == set(Route.__annotations__)
