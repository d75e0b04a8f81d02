"""The cores and the memory that a service on this node can have."""

from __future__ import annotations

import hashlib
import math
import os
import re
from pathlib import Path, PurePosixPath

from .._contracts.hardware import Cpu, Memory
from .sysfs import first_match, read_counters, read_text, whole_number

_MODEL_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
# Only instructions that a compiler uses count: new microcode and kernels add and remove other flags.
_INSTRUCTION_SETS = re.compile(
    r"s?sse|avx|amx|apx|fma|f16c|bmi|abm|adx|movbe|popcnt|gfni"  # x86
    r"|asimd|neon|vfp|fphp|sve|sme2|i8mm|bf16|atomics|lrcpc"  # Arm
)


def read_cpu(root: Path) -> Cpu:
    quotas = [_cpu_quota(group) for group in _cgroups(root, "cpu")]
    cores = min([_allowed_cores(root), *(quota for quota in quotas if quota)])
    return {"cores": cores, "features": _features_digest(read_text(root / "proc/cpuinfo"))}


def read_memory(root: Path, shared_with_gpu: bool) -> Memory:
    kibibytes = read_counters(root / "proc/meminfo")
    total = kibibytes.get("MemTotal", 0) * 1024 or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = kibibytes.get("MemAvailable", total // 1024) * 1024
    for group in _cgroups(root, "memory"):
        limit = whole_number(read_text(group / "memory.max") or read_text(group / "memory.limit_in_bytes"))
        if limit:
            total = min(total, limit)
            available = min(available, max(0, limit - _unreclaimable(group)))
    return {"total": total, "available": available, "shared_with_gpu": shared_with_gpu}


def _cgroups(root: Path, controller: str) -> list[Path]:
    """The cgroups that hold the whole system: those above init. A limit on our own login would not bind a service."""
    membership = read_text(root / "proc/1/cgroup")
    mount = root / "sys/fs/cgroup"
    path = first_match(rf"^[0-9]+:(?:\w+,)*{controller}(?:,\w+)*:/(.*)", membership)
    if path is None:
        path = first_match(r"^0::/(.*)", membership) or ""
        mounts = [mount] if membership else [mount, mount / controller]  # /proc may hide init from us
    else:
        mounts = [mount / controller]
    group = PurePosixPath(path)
    return [top / part for top in mounts for part in (group, *group.parents) if part.name != "init.scope"]


def _unreclaimable(group: Path) -> int:
    usage = read_counters(group / "memory.stat")
    names = ("total_rss", "total_shmem") if "total_rss" in usage else ("anon", "shmem")
    return sum(usage.get(name, 0) for name in names)


def _cpu_quota(group: Path) -> int | None:
    text = read_text(group / "cpu.max") or " ".join(
        read_text(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    )
    quota, period = (whole_number(number) for number in text.partition(" ")[::2])
    return math.ceil(quota / period) if quota and period else None


def _allowed_cores(root: Path) -> int:
    """A Jetson's power mode takes cores offline, and they stay in the affinity mask."""
    allowed = _cpu_set(first_match(r"^Cpus_allowed_list:(.*)", read_text(root / "proc/self/status")) or "")
    online = _cpu_set(read_text(root / "sys/devices/system/cpu/online"))
    return len(allowed & online or allowed or online) or os.cpu_count() or 1


def _cpu_set(ranges: str) -> set[int]:
    bounds = re.findall(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", ranges)
    return {core for first, last in bounds for core in range(int(first), int(last or first) + 1)}


def _features_digest(cpuinfo: str) -> str:
    traits = set()
    for line in set(cpuinfo.splitlines()):
        field, value = (part.strip() for part in line.partition(":")[::2])
        if field in _MODEL_FIELDS:
            traits.add(f"{field}={value}")
        elif field in ("flags", "Features"):
            traits.update(flag for flag in value.split() if _INSTRUCTION_SETS.match(flag))
    return hashlib.sha256(" ".join(sorted(traits)).encode()).hexdigest()[:12]
