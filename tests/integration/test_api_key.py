"""The lookup `api_key` in a real Ansible, beside inventories that follow each released manual."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible import inventory, key_file
from lab.common import PROJECT, sh

OURS = "{{ lookup('llamafleet.llamacpp.api_key') }}"
FIRST_MANUAL = "{{ lookup('password', inventory_dir ~ '/credentials/api_key chars=ascii_letters,digits length=40') }}"
KEY = "the-key-that-the-servers-have"
# Without its capabilities, root too is bound by a folder's mode.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "fleet").mkdir()
    return tmp_path / "fleet"


@pytest.fixture
def old(folder):
    (folder / "credentials").mkdir()
    (folder / "credentials/api_key").write_text(f"{KEY}\n")
    return folder / "credentials/api_key"


def write_inventory(folder, *lookups):
    hosts = {f"node-{number}": {"llama_api_key": lookup} for number, lookup in enumerate(lookups)}
    (folder / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))


def run(folder, *flags):
    command = [Path(sys.executable).with_name("ansible"), "all", "-i", folder / "hosts.json", *flags]
    command += ["-m", "debug", "-a", "msg=key={{llama_api_key}}="]
    environment = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections")}
    return subprocess.run(
        [*UNPRIVILEGED, *command],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )


def keys(folder, *flags):
    result = run(folder, *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    return {line.split("=")[1] for line in result.stdout.splitlines() if "key=" in line}


def test_a_new_key_is_made_once(folder):
    write_inventory(folder, OURS, OURS, OURS)
    (key,) = keys(folder)
    assert (len(key), (folder / ".credentials/api_key").read_text()) == (40, f"{key}\n")
    assert not (folder / "credentials").exists()


def test_git_does_not_take_the_key_into_a_repository_of_the_users_own(folder):
    write_inventory(folder, OURS)
    keys(folder)
    sh("git", "init", "-q", folder)
    assert sh("git", "ls-files", "--others", "--exclude-standard", cwd=folder).split() == ["hosts.json"]


def test_an_old_key_is_moved_and_both_lookups_still_give_it(folder, old):
    write_inventory(folder, *[OURS, FIRST_MANUAL] * 3)
    assert keys(folder) == {KEY}
    assert sorted(path.name for path in (folder / ".credentials").iterdir()) == [".gitignore", "api_key"]
    assert (old.is_symlink(), old.resolve()) == (True, folder / ".credentials/api_key")
    assert keys(folder) == {KEY}
    assert "only a link" in inventory.misread_files(folder, folder / "output", [str(folder)])[0]

    old.unlink()
    write_inventory(folder, OURS)
    assert keys(folder) == {KEY}
    assert inventory.misread_files(folder, folder / "output", [str(folder)]) == []


@pytest.mark.parametrize(("lookup", "flags"), [(OURS, ["--check"]), (FIRST_MANUAL, [])], ids=["check", "first manual"])
def test_the_key_stays(folder, old, lookup, flags):
    write_inventory(folder, lookup)
    assert keys(folder, *flags) == {KEY}
    assert (old.is_symlink(), (folder / ".credentials").exists()) == (False, False)
    assert "Move it" in inventory.misread_files(folder, folder / "output", [str(folder)])[0]


@pytest.mark.parametrize("read_only", [["."], ["credentials"], [".", "credentials"]], ids="+".join)
def test_a_folder_that_cannot_be_written(folder, old, read_only):
    write_inventory(folder, OURS)
    for name in read_only:
        (folder / name).chmod(0o555)
    assert keys(folder) == {KEY}
    assert not old.is_symlink()


def test_of_two_keys_the_old_one_holds_and_neither_is_lost(folder, old):
    new = folder / ".credentials/api_key"
    new.parent.mkdir()
    new.write_text("another\n")
    assert not key_file.move_old_key(folder)
    assert (key_file.find_key(folder), old.read_text(), new.read_text()) == (old, f"{KEY}\n", "another\n")


def test_a_folder_that_inventories_share_is_left_alone(folder, old, tmp_path):
    old.parent.rename(tmp_path / "shared")
    old.parent.symlink_to(tmp_path / "shared")
    assert not key_file.move_old_key(folder)
    assert key_file.find_key(folder).read_text() == f"{KEY}\n"


def test_a_link_without_its_key_gets_no_new_one(folder, old):
    assert key_file.move_old_key(folder)
    (folder / ".credentials/api_key").unlink()
    write_inventory(folder, OURS)
    result = run(folder)
    assert result.returncode != 0
    assert "which is missing" in result.stdout + result.stderr
    assert not old.exists()
