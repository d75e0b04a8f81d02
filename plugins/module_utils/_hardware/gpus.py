"""The GPUs that work, and what is wrong with one that does not."""

from __future__ import annotations

import re
from pathlib import Path

from .._base.sizes import MIB
from .._contracts.hardware import Gpu
from .sysfs import (
    exists,
    find_program,
    first_match,
    matches,
    read_assignments,
    read_counters,
    read_text,
    run,
    whole_number,
)

_PCI_VENDORS = {"0x10de": "nvidia", "0x1002": "amd", "0x8086": "intel"}
_PCI_GPU_CLASSES = ("0x03", "0x12")  # display controllers and processing accelerators
_COMPUTE_DRIVERS = ("amdgpu", "i915", "xe")

# Board family -> the name and compute capability of the GPU on its SoC.
_SOC_GPUS = {
    "nano": ("Tegra X1", "5.3"),
    "xavier": ("Xavier", "7.2"),
    "orin": ("Orin", "8.7"),
    "thor": ("NVIDIA Thor", "11.0"),
    "spark": ("NVIDIA GB10", "12.1"),
}
_NVGPU_FAMILIES = ("nano", "xavier", "orin")  # Thor and Spark use the desktop driver instead
# A field that the driver cannot fill reads [N/A] or [Not Supported]. Warnings may come between the rows.
_NVIDIA_SMI_ROW = re.compile(r"^(.+), ([0-9.]+|\[.+\]|N/A), ([0-9]+|\[.+\]|N/A)\s*$", re.MULTILINE)


def read_gpus(root: Path, family: str) -> tuple[list[Gpu], str | None]:
    """The usable GPUs, and why an NVIDIA GPU that is there cannot be used."""
    if family in _NVGPU_FAMILIES:
        if exists(root / "dev/nvgpu") or exists(root / "dev/nvhost-ctrl-gpu"):
            return [_nvidia_gpu(*_SOC_GPUS[family])], None
        return [], "its driver has not loaded (neither /dev/nvgpu nor /dev/nvhost-ctrl-gpu exists)"

    cards = _pci_cards(root)
    nvidia, problem = _nvidia_gpus(root, family)
    others = [_amd_gpu(root, card) for card in cards["amd"] if _driver(card) in _COMPUTE_DRIVERS]
    others += [_intel_gpu(card) for card in cards["intel"] if _driver(card) in _COMPUTE_DRIVERS]
    nvidia_is_fitted = family in _SOC_GPUS or cards["nvidia"] or exists(root / "dev/nvidiactl")
    return nvidia + others, problem if nvidia_is_fitted else None


def family_of(gpus: list[Gpu]) -> str | None:
    """The board family that a GPU identifies. A partner's Spark has no other dependable sign."""
    capabilities = {gpu["compute_capability"] for gpu in gpus}
    return next((family for family, (_name, capability) in _SOC_GPUS.items() if capability in capabilities), None)


def _pci_cards(root: Path) -> dict[str, list[Path]]:
    cards: dict[str, list[Path]] = {vendor: [] for vendor in _PCI_VENDORS.values()}
    for card in matches(root / "sys/bus/pci/devices", "*"):
        if read_text(card / "class").startswith(_PCI_GPU_CLASSES):
            vendor = _PCI_VENDORS.get(read_text(card / "vendor"))
            if vendor and _driver(card) != "vfio-pci":  # that card belongs to a virtual machine
                cards[vendor].append(card)
    return cards


def _driver(card: Path) -> str | None:
    return read_assignments(card / "uevent").get("DRIVER")


def _nvidia_gpus(root: Path, family: str) -> tuple[list[Gpu], str | None]:
    nvidia_smi = find_program(root, "nvidia-smi")
    if nvidia_smi is None:
        gpus = _nvidia_gpus_from_driver(root, family)
        return gpus, None if gpus else "NVIDIA's driver is not installed or has not loaded"

    succeeded, output = run(nvidia_smi, "--query-gpu=name,compute_cap,memory.total", "--format=csv,noheader,nounits")
    rows = _NVIDIA_SMI_ROW.findall(output) if succeeded else []
    if not rows:
        reason = output.partition("\n")[0][:200].rstrip(".") or "it printed nothing"
        return [], f"nvidia-smi lists no GPU ({reason})"
    if family in _SOC_GPUS and len(rows) == 1:
        return [_nvidia_gpu(*_SOC_GPUS[family])], None
    return [
        _nvidia_gpu(name.strip(), first_match(r"^([0-9]+\.[0-9])$", capability), whole_number(mebibytes))
        for name, capability, mebibytes in rows
    ], None


def _nvidia_gpus_from_driver(root: Path, family: str) -> list[Gpu]:
    """Headless installations often have the driver without nvidia-smi."""
    if not exists(root / "dev/nvidiactl"):
        return []
    if family in _SOC_GPUS:
        return [_nvidia_gpu(*_SOC_GPUS[family])]
    reports = matches(root / "proc/driver/nvidia/gpus", "*/information")
    return [_nvidia_gpu(first_match(r"^Model:\s*(.+)", read_text(report)) or "NVIDIA GPU") for report in reports]


def _nvidia_gpu(name: str, capability: str | None = None, mebibytes: int | None = None) -> Gpu:
    integrated = any(capability == known for _name, known in _SOC_GPUS.values())
    return {
        "vendor": "nvidia",
        "name": name,
        "compute_capability": capability,
        "gfx_target": None,
        "memory": mebibytes * MIB if mebibytes and not integrated else None,
        "integrated": integrated,
        "carve_out": 0,
        "gtt": None,
        "render_node": None,
    }


def _amd_gpu(root: Path, card: Path) -> Gpu:
    # Only an APU has a north bridge, whose voltage the driver reports.
    integrated = any(read_text(label) == "vddnb" for label in matches(card, "hwmon/*/in1_label"))
    vram = whole_number(read_text(card / "mem_info_vram_total"))
    return {
        "vendor": "amd",
        "name": read_text(card / "product_name") or _pci_name("AMD", card),
        "compute_capability": None,
        "gfx_target": _gfx_target(root, card),
        "memory": None if integrated else vram,
        "integrated": integrated,
        "carve_out": (vram or 0) if integrated else 0,
        "gtt": whole_number(read_text(card / "mem_info_gtt_total")) if integrated else None,
        "render_node": _render_node(card),
    }


def _gfx_target(root: Path, card: Path) -> str | None:
    """What rocminfo would say, from the kernel's own table, where 90010 stands for gfx90a."""
    for node in matches(root / "sys/class/kfd/kfd/topology/nodes", "*/properties"):
        properties = read_counters(node)
        version = properties.get("gfx_target_version")
        if version and exists(card / f"drm/renderD{properties.get('drm_render_minor')}"):
            return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return None


def _intel_gpu(card: Path) -> Gpu:
    return {
        "vendor": "intel",
        "name": _pci_name("Intel", card),
        "compute_capability": None,
        "gfx_target": None,
        "memory": None,
        "integrated": card.name.startswith("0000:00:02."),  # Intel's processors all keep it at this address
        "carve_out": 0,
        "gtt": None,
        "render_node": _render_node(card),
    }


def _render_node(card: Path) -> str | None:
    return next((node.name for node in matches(card, "drm/renderD*")), None)


def _pci_name(vendor: str, card: Path) -> str:
    return f"{vendor} GPU {read_text(card / 'device')}".strip()
