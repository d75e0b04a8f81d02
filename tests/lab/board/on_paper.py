"""What the kernel of a container cannot pretend: an Arm processor, and a device tree in /proc."""

import platform
from pathlib import Path

read_any_file = Path.read_bytes


def read_bytes(path):
    return read_any_file(Path(str(path).replace("/proc/device-tree/", "/usr/lib/board/device-tree/")))


Path.read_bytes = read_bytes
platform.machine = lambda: "aarch64"
