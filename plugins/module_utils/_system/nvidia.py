"""CUDA loads its modules and makes its device files on demand, but it cannot do that from a sandbox."""

from __future__ import annotations

from pathlib import Path

from .process import attempt

CONTROL_MINOR = 255


def make_devices(root: Path = Path("/")) -> None:
    """A host without a desktop may have none of them after a boot."""

    def make(device: str, *options: str) -> None:
        if not (root / "dev" / device).exists():
            attempt(["nvidia-modprobe", *options], 30)

    make("nvidiactl", f"-c={CONTROL_MINOR}")  # this loads the driver, which then lists its GPUs
    for minor, _gpu in enumerate(root.glob("proc/driver/nvidia/gpus/*")):
        make(f"nvidia{minor}", f"-c={minor}")
    make("nvidia-uvm", "-u", "-c=0")
