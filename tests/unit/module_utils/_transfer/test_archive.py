import io
import stat
import tarfile

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.files import sha256_of
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.archive import fetch_engine, unpack


def entry(name, kind=tarfile.REGTYPE, target="", mode=0o644):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.mode, member.uid = kind, target, mode, 4321
    member.size = 4 if member.isfile() else 0
    return member


def link(name, target):
    return entry(name, tarfile.SYMTYPE, target)


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, target)


def pack(path, *members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as tar:
        for member in members:
            tar.addfile(member, io.BytesIO(b"data"))
    return path


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "engine").mkdir()
    return tmp_path / "engine"


def test_files_folders_and_links_are_unpacked(tmp_path, folder):
    members = [entry(".", tarfile.DIRTYPE), link("./bin/a.so", "../lib/a.so.1"), entry("./lib/a.so.1")]
    unpack(pack(tmp_path / "a.tgz", *members, hard_link("copy", "./lib/a.so.1")), folder)
    assert (folder / "bin/a.so").is_symlink()
    assert (folder / "bin/a.so").read_text() == (folder / "copy").read_text() == "data"


def test_owners_special_modes_and_devices_are_dropped(tmp_path, folder):
    devices = [entry("char", tarfile.CHRTYPE), entry("block", tarfile.BLKTYPE), entry("pipe", tarfile.FIFOTYPE)]
    unpack(pack(tmp_path / "a.tgz", entry("setuid", mode=0o6777), entry("open", mode=0o666), *devices), folder)
    assert {each.name: stat.S_IMODE(each.stat().st_mode) for each in folder.iterdir()} == {
        "setuid": 0o755,
        "open": 0o644,
    }
    assert (folder / "setuid").stat().st_uid == folder.stat().st_uid


ESCAPES = {
    "absolute name": lambda outside: [entry(f"{outside}/kept")],
    "parent": lambda _: [entry("a/../../outside/kept")],
    "absolute link": lambda outside: [link("a", f"{outside}/kept")],
    "relative link": lambda _: [link("a", "../outside")],
    "file through a link": lambda _: [link("a", "../outside"), entry("a/kept")],
    "file over a link": lambda _: [link("a", "../outside/kept"), entry("a")],
    "link through a link": lambda _: [link("a", "../outside"), link("a/new", "kept")],
    "link behind a harmless link": lambda _: [entry("a/file"), link("b", "a"), link("b/c", "file")],
    "chain": lambda _: [link("a", "."), link("b", "a/../outside")],
    "chain, backwards": lambda _: [link("b", "a/../outside"), link("a", ".")],
    "hard link": lambda outside: [hard_link("a", f"{outside}/kept")],
    "hard link to a link": lambda _: [link("a", "../outside/kept"), hard_link("b", "a")],
    "circle": lambda _: [link("a", "b"), link("b", "a"), hard_link("c", "a")],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_an_archive_cannot_leave_its_folder(tmp_path, folder, escape):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("mine")
    with pytest.raises(FleetError, match="llama_archive_url"):
        unpack(pack(tmp_path / "a.tgz", *ESCAPES[escape](outside)), folder)
    assert {each.name: each.read_text() for each in outside.iterdir()} == {"kept": "mine"}


@pytest.mark.parametrize("spoil", [lambda _: b"<html>", lambda _: b"", lambda whole: whole[:40]])
def test_what_is_no_whole_archive_is_refused(tmp_path, folder, spoil):
    archive = pack(tmp_path / "a.tgz", entry("a"))
    archive.write_bytes(spoil(archive.read_bytes()))
    with pytest.raises(FleetError, match="not a usable tar archive"):
        unpack(archive, folder)


def test_upstreams_archive_is_found_through_its_nightly_and_checked(tmp_path, folder):
    downloads, cache = tmp_path / "files/project/releases/download", tmp_path / "cache"
    archive = pack(downloads / "b77/llama-b77-bin-ubuntu-x64.tar.gz", entry("llama-server"))
    (downloads / "v1.0.0").mkdir()
    (downloads / "v1.0.0/nightly-tag.txt").write_text("b77\n")
    recipe = {"version": "v1.0.0", "variant": "ubuntu-x64", "sha256": sha256_of(archive)}
    with lab.local_hub({}, tmp_path / "files") as hub:
        project = f"{hub.url}/files/project.git"
        for wrong, message in [({"sha256": "0" * 64}, "0" * 12), ({"version": "abc1234"}, "only for release tags")]:
            with pytest.raises(FleetError, match=message):
                fetch_engine(recipe | wrong, project, cache, folder, print)
        assert list(folder.iterdir()) == []
        fetch_engine(recipe, project, cache, folder, print)
    assert (folder / "llama-server").read_text() == "data"
    assert list(cache.iterdir()) == []
