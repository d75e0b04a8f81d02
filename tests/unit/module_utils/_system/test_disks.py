import shutil

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system import disks

SSD = "/dev/nvme0n1p1 /mnt/my\\040ssd ext4 defaults 0 0\n"


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    for module, name in ((disks, "MOUNTS"), (disks, "FSTAB"), (layout, "MOUNTS")):
        monkeypatch.setattr(module, name, tmp_path / f"{module.__name__}.{name}")


@pytest.mark.parametrize(
    ("fstab", "mounts", "missing"), [(SSD, "", "/mnt/my ssd"), (SSD, SSD, None), (f"#{SSD}", "", None)]
)
def test_a_disk_of_the_fstab_must_be_mounted(fstab, mounts, missing):
    disks.FSTAB.write_text(fstab)
    disks.MOUNTS.write_text(mounts)
    assert disks.missing_mount("/mnt/my ssd/llama") == missing


def test_a_disk_that_was_mounted_by_hand_is_remembered():
    disks.MOUNTS.write_text(SSD)
    disks.remember_mount("/mnt/my ssd/llama")
    disks.MOUNTS.write_text("")
    assert (disks.missing_mount("/mnt/my ssd/llama"), disks.missing_mount("/srv/llama")) == ("/mnt/my ssd", None)


def test_a_missing_folder_has_the_space_of_its_parent(tmp_path):
    assert disks.free_space(tmp_path / "not/yet") == pytest.approx(shutil.disk_usage(tmp_path).free, rel=0.1)


def test_each_disk_is_measured_once(tmp_path):
    disks.MOUNTS.write_text(f"/dev/root / ext4 rw 0 0\n/dev/sda1 {tmp_path} ext4 rw 0 0\n")
    root, own = disks.usage(tmp_path / "not/yet", tmp_path)
    assert (root["mount"], own["mount"], own["size"]) == ("/", str(tmp_path), shutil.disk_usage(tmp_path).total)
