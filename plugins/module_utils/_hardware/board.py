"""Which board this is, and which release of Jetson Linux (L4T) it runs."""

from __future__ import annotations

import re
from pathlib import Path

from .._contracts.hardware import JETSONS, Board, version_tuple
from .sysfs import first_match, read_assignments, read_text

# The SoC is the dependable sign: model strings change between releases and carrier boards.
_FAMILY_BY_SOC = {
    "nvidia,tegra264": "thor",
    "nvidia,tegra234": "orin",
    "nvidia,tegra194": "xavier",
    "nvidia,tegra210": "nano",
}
_JETPACK_BY_L4T = {32: 4, 34: 5, 35: 5, 36: 6, 38: 7, 39: 7}


def read_board(root: Path) -> Board:
    model = read_text(root / "proc/device-tree/model").partition("\n")[0]
    name = model or read_text(root / "sys/class/dmi/id/product_name").replace("_", " ")
    return {"family": _family(root, name), "name": name}


def _family(root: Path, name: str) -> str:
    for token in read_text(root / "proc/device-tree/compatible").split():
        if token in _FAMILY_BY_SOC:
            return _FAMILY_BY_SOC[token]
        if token.startswith("raspberrypi,"):
            return "raspberry_pi"
    if "DGX Spark" in name or read_assignments(root / "etc/dgx-release").get("DGX_NAME") == "DGX Spark":
        return "spark"
    return "generic"


def read_l4t(root: Path, board: Board) -> str | None:
    release = re.search(r"R([0-9]+) \(release\), REVISION: ([0-9.]+)", read_text(root / "etc/nv_tegra_release"))
    if release:
        return f"{release[1]}.{release[2]}"
    if board["family"] not in JETSONS:
        return None
    packages = read_text(root / "var/lib/dpkg/status")
    return first_match(r"^Package: nvidia-l4t-core\n(?:.+\n)*?Version: ([0-9.]+)", packages)


def jetpack_major(l4t: str | None) -> int | None:
    release = version_tuple(l4t)
    return _JETPACK_BY_L4T.get(release[0]) if release else None
