import os
import time

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files, store
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError


def publish(entry, texts, checksums=None):
    folder = store.draft(entry)
    for name, text in texts.items():
        files.write(folder / name, text)
    (folder / "link").symlink_to("lib/data")
    store.publish(folder, entry, {"version": "1"}, checksums)
    time.sleep(0.02)  # file times move in ticks
    return entry


@pytest.fixture
def entry(tmp_path):
    return publish(tmp_path / "entry", {"lib/data": "whole"})


def overwrite_keeping_size_and_date(entry):
    before = (entry / "lib/data").stat()
    (entry / "lib/data").write_text("wrong")
    os.utime(entry / "lib/data", ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_survey_hashes_nothing_and_ignores_drafts(entry, monkeypatch):
    monkeypatch.delattr(files, "sha256_of")
    store.draft(entry.with_name("unfinished"))
    entry.with_name("stray").touch()
    assert store.survey(entry.parent) == {"entry": True, "stray": False}
    assert store.survey(entry / "missing") == {}


@pytest.mark.parametrize(
    "damage",
    [
        overwrite_keeping_size_and_date,
        lambda entry: (entry / "lib/data").unlink(),
        lambda entry: files.link(entry / "link", entry),
        lambda entry: (entry / store.MANIFEST).write_text(""),
        lambda entry: files.save(entry / store.MANIFEST, files.load(entry / store.MANIFEST) | {"version": "2"}),
    ],
)
def test_damage_is_noticed_and_confirmed(entry, damage):
    damage(entry)
    assert not store.is_untouched(entry)
    assert not store.verify(entry)
    assert not store.is_untouched(entry)


def test_a_file_that_was_only_touched_is_rehashed_once_and_gets_its_mode_back(entry):
    before = store.manifest(entry)
    (entry / "lib/data").chmod(0o000 if os.geteuid() == 0 else 0o400)
    assert not store.is_untouched(entry)
    assert store.verify(entry)
    assert store.is_untouched(entry)
    assert (entry / "lib/data").stat().st_mode & 0o777 == before["files"]["lib/data"]["mode"]
    assert store.manifest(entry)["edition"] == before["edition"]


def test_damage_that_changed_no_stamp_is_remembered_once_found(tmp_path):
    entry = publish(tmp_path / "entry", {"data": "rotten"}, {"data": "0" * 64})
    assert store.is_untouched(entry)
    assert not store.verify(entry)
    assert not store.is_untouched(entry)


def test_a_repair_is_a_new_edition_and_spares_an_open_file(entry):
    edition = store.manifest(entry)["edition"]
    (store.draft(entry) / "left-over").touch()
    with (entry / "lib/data").open() as held:
        publish(entry, {"lib/data": "again"})
        assert held.read() == "whole"
    assert store.manifest(entry)["edition"] != edition
    assert set(store.manifest(entry)["files"]) == {"lib/data", "link"}
    assert list(entry.parent.iterdir()) == [entry]


def test_an_archive_with_a_manifest_of_its_own_stays_untouched(tmp_path):
    assert store.is_untouched(publish(tmp_path / "entry", {store.MANIFEST: "{}"}))


@pytest.mark.parametrize("read", [store.manifest, store.is_untouched, store.verify])
def test_a_newer_format_is_refused_and_left_alone(entry, read):
    newer = f'{{"format": {files.FORMAT + 1}}}'
    (entry / store.MANIFEST).write_text(newer)
    with pytest.raises(FleetError, match="Upgrade the collection"):
        read(entry)
    assert (entry / store.MANIFEST).read_text() == newer


def test_an_original_is_looked_at_again_although_its_size_and_mtime_are_as_before(entry):
    original, target = str(entry / "link"), entry / "lib/data"
    before = store.original_stamp(original)
    assert store.is_unchanged(original, before)
    time.sleep(0.02)  # the kernel's clock for files is coarse
    target.write_bytes(target.read_bytes()[::-1])
    os.utime(target, ns=(0, before[1]))
    assert not store.is_unchanged(original, before)
    assert store.is_unchanged(original, before[:2])  # as earlier releases recorded it
    target.unlink()
    assert store.original_stamp(original) is None


def test_a_foreign_file_outlives_the_repair_and_the_removal_of_its_entry(entry):
    (entry / "lib/notes").write_text("mine")
    folder = store.draft(entry)
    (folder / "repaired").write_text("ours")
    store.publish(folder, entry, {})
    assert (store.foreign_files(entry), (entry / "lib/data").exists()) == (["lib/notes"], False)
    store.discard(entry)
    assert [path.read_text() for path in entry.rglob("*") if path.is_file()] == ["mine"]
