import os
import subprocess

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases import own_paths, release
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system import docker, launch
from unit.states import serving

IMAGE = {"image": "registry.example/llama@sha256:abc", "entrypoint": None, "command": []}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    def attempt(argv, environment, unprivileged):
        assert unprivileged
        return subprocess.run(argv, env=environment, capture_output=True, text=True, check=False)

    for module in (layout, release):
        monkeypatch.setattr(module, "CACHE", tmp_path / "cache")
    for module in (launch, own_paths):
        monkeypatch.setattr(module, "account_ids", lambda: (os.getuid(), os.getgid(), []))
    monkeypatch.setattr(own_paths, "attempt", attempt)
    monkeypatch.setattr(docker, "executable", lambda: "/usr/bin/docker")
    monkeypatch.setattr(release, "engine_manifest", lambda _engine: IMAGE)
    return tmp_path / "cache/default"


def release_with(flags):
    spec = serving({"llama_data_dir": "/nonexistent"})["instances"]["default"]["release"]["spec"]
    manifest = {
        "spec": {**spec, "flags": list(flags.items())},
        "arguments": [x for each in flags.items() for x in each],
    }
    return release.Release(layout.Instance("default").releases / "one", manifest)


def mounts_in(folder, found):
    return [each for each in found.command().argv if each.startswith("--mount") and str(folder) in each]


def test_a_container_may_write_in_folders_that_are_made_for_it(cache):
    found = release_with({"--log-file": f"{cache}/logs/a.log", "--slot-save-path": f"{cache}/slots/"})
    found.make_folders()
    assert sorted(each.name for each in cache.iterdir() if each.is_dir()) == ["logs", "slots"]
    assert mounts_in(cache, found) == [f'--mount=type=bind,"source={cache}","target={cache}"']


def test_a_server_that_writes_nothing_gets_no_folder(cache):
    found = release_with({"--log-file": "/dev/null"})
    found.make_folders()
    assert (cache.parent.exists(), mounts_in(cache, found)) == (False, [])


def test_a_folder_that_cannot_be_made_is_an_error(cache):
    cache.mkdir(parents=True)
    (cache / "slots").touch()
    with pytest.raises(FleetError, match="cannot be made"):
        release_with({"--slot-save-path": f"{cache}/slots"}).make_folders()


@pytest.mark.usefixtures("cache")
def test_a_container_sees_each_file_of_a_list(tmp_path):
    for name in "ab":
        (tmp_path / name).touch()
    mounts = mounts_in(tmp_path, release_with({"--shard": f"{tmp_path}/a,{tmp_path}/b"}))
    assert [each.endswith(",readonly") for each in mounts] == [True, True]


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(("mode", "locks"), [("mmap+mlock", True), ("none", False)])
def test_a_container_may_lock_its_model_in_memory(mode, locks):
    assert ("--ulimit=memlock=-1" in release_with({"--load-mode": mode}).command().argv) == locks
