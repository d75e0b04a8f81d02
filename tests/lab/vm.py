"""The disk and kernel of an emulated arm64 machine."""

import re
import shutil

from lab import images
from lab.common import ADDRESS, CDN_NAME, NAME, PACKAGE, cached, fingerprint, podman, sh
from lab.mirror import debian_mirror

EMULATOR = "qemu-system-arm"
KERNEL = "linux-image-cloud-arm64"  # boots from NVMe without an initial RAM disk
BOOT, INIT = PACKAGE / "image/vm-boot", PACKAGE / "image/vm-init"


def machine(keys):
    """A folder with `boot`, `kernel` and `disk.img`. `keys` is the folder of the lab's SSH keys."""
    base = images.bare()
    key = fingerprint(base, ADDRESS, BOOT, INIT, keys / "host_key", PACKAGE / "vm.py")
    return cached(f"images/vm-{key}", lambda folder: _make(folder, base, keys))


def _make(folder, base, keys):
    root = folder / "root"
    root.mkdir()
    container = podman("create", base, "true")
    try:
        podman("export", f"--output={folder / 'base.tar'}", container)
    finally:
        podman("rm", container)
    sh("tar", "--numeric-owner", "-xf", folder / "base.tar", "-C", root)
    (folder / "base.tar").unlink()
    _cross_grade(root, folder / "arm64.tar")
    _take_kernel(root, folder / "kernel")
    shutil.copytree(keys, root / "etc/ssh/lab")
    shutil.copy(INIT, root / "usr/local/sbin")
    (root / "etc/hostname").write_text("lab-vm\n")
    (root / "etc/hosts").write_text(f"127.0.0.1 localhost lab-vm\n{ADDRESS} {NAME} {CDN_NAME}\n")
    (root / "etc/dpkg/dpkg.cfg.d/lab").unlink()  # here dpkg has to sync
    sh("mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk.img", "8G")
    shutil.rmtree(root)
    shutil.copy(BOOT, folder / "boot")


def _cross_grade(root, archive):
    """Lay arm64 packages over a system that was set up natively. Their scripts are too slow under emulation."""
    status = root / "var/lib/dpkg/status"
    installed = re.findall(r"^Package: (.+)", status.read_text(), re.MULTILINE)
    options = ["--variant=extract", "--arch=arm64", "--skip=check/qemu", f"--include={','.join([*installed, KERNEL])}"]
    source = f"deb {debian_mirror()} {images.SUITE} main"
    keyring = "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"
    sh("mmdebstrap", keyring, *options, images.SUITE, archive, source)
    folders = ["./bin", "./boot", "./lib", "./sbin", "./usr"]
    sh("tar", "--numeric-owner", "--keep-directory-symlink", "-xf", archive, "-C", root, *folders)
    archive.unlink()
    shutil.rmtree(root / "usr/lib/x86_64-linux-gnu", ignore_errors=True)
    status.write_text(status.read_text().replace("Architecture: amd64", "Architecture: arm64"))
    for path in root.glob("var/lib/dpkg/info/*:amd64.*"):
        path.rename(path.with_name(path.name.replace(":amd64", ":arm64")))
    for name in ("etc/ld.so.cache", "var/lib/dpkg/arch"):
        (root / name).unlink(missing_ok=True)


def _take_kernel(root, destination):
    (kernel,) = root.glob("boot/vmlinuz-*")
    kernel.rename(destination)
    modules = root / "usr/lib/vm"
    modules.mkdir()
    for pattern in ("virtio*.ko", "*failover.ko"):
        for module in list(root.glob(f"usr/lib/modules/**/{pattern}")):
            module.rename(modules / module.name)
    shutil.rmtree(root / "usr/lib/modules")
