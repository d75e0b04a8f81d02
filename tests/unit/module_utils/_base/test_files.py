import fcntl

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files, layout


def test_a_digest_ignores_the_order_of_keys_and_never_changes():
    assert files.digest({"b": [1], "a": None}) == files.digest({"a": None, "b": [1]}) != files.digest({"b": [1]})
    assert files.digest({}) == "44136fa355b3"  # nodes hold entries under such names


def test_a_saved_document_replaces_the_file_with_its_own_mode(tmp_path):
    path = tmp_path / "new/secret.json"
    files.write(path, "old")
    files.save(path, {"key": "ü"}, 0o600)
    assert files.load(path) == {"key": "ü"}
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "content", [b"", b"\0" * 64, b"\xff\xfe\xfd", b'{"format": 1', b"[]", b"{}", b'{"format": "1"}']
)
def test_a_damaged_document_counts_as_missing(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    assert [files.load(tmp_path / name) for name in ("a", "a/b", "missing")] == [None] * 3


def test_links_are_replaced_and_removed_without_being_followed(tmp_path):
    kept, link = tmp_path / "kept/file", tmp_path / "tree/current"
    files.write(kept, "mine")
    for target in (kept.parent, tmp_path / "missing", kept.parent):
        files.link(link, target)
        assert files.target_of(link) == target
    files.link(tmp_path / "tree/other", kept.parent)
    for path in (link, link, link.parent):
        files.remove(path)
    assert sorted(tmp_path.rglob("*")) == [kept.parent, kept]
    assert files.target_of(kept) is None


def test_a_lock_excludes_others_until_it_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "RUN", tmp_path / "run")

    def take():
        with (tmp_path / "run/locks/a").open() as other:
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)

    with files.lock("a"), files.lock("b"), pytest.raises(BlockingIOError):
        take()
    take()
    assert (tmp_path / "run/locks").stat().st_mode & 0o777 == 0o700
