import os
import time

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files, layout, store
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases import prune

CHECKSUM = "a" * 64


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Stored and pinned, and used by no release."""
    for name in ("STATE", "RUN", "RESERVED", "AGENTS", "EXPENDABLE", "FORMER_DATA_DIRS"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    data = layout.DataDir(str(tmp_path))
    monkeypatch.setattr(prune, "data_dirs", lambda: [data])
    entry = data.models / CHECKSUM
    store.publish(store.draft(entry), entry, {"name": "m.gguf"})
    files.save(
        layout.pin_file("pin"), {"resolution": {"files": [{"sha256": CHECKSUM, "location": "m.gguf"}]}, "originals": {}}
    )
    return entry


@pytest.mark.parametrize(("days", "kept"), [(None, False), (0, True), (29, True), (31, False)])
def test_a_reserved_model_and_its_pin_are_kept_for_30_days(model, days, kept):
    if days is not None:
        store.reserve(model)
        os.utime(layout.RESERVED / CHECKSUM, (0, time.time() - days * 86400))
    prune.prune([])
    assert [path.exists() for path in (model, layout.pin_file("pin"), layout.RESERVED / CHECKSUM)] == [kept] * 3


def test_a_removal_that_is_cut_short_is_finished_by_the_next(model, monkeypatch):
    def cut_short(path):
        (path / store.MANIFEST).unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files.shutil, "rmtree", cut_short)
        prune.prune([])
    prune.prune([])
    assert list(model.parent.iterdir()) == []
