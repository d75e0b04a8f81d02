"""A model of 2 GB goes from its origin into a bundle, and from there to three bare nodes."""

import contextlib
import os
import re
import tempfile
import time
from pathlib import Path

import lab
from benchmarks.common import Figure, hosts
from lab import sparse
from lab.common import ADDRESS
from lab.fleet import Node

MIB = 2**20
# What a node receives from the controller, whichever program it is for.
COUNTER = f"INPUT --source {ADDRESS}"


def peak_of(running):
    """The MiB of the run's largest Python process. A high-water mark only grows, so the last reading counts."""
    peak = 0
    while running.process.poll() is None:
        for pid in [running.process.pid, *_children(running.process.pid)]:
            with contextlib.suppress(OSError, TypeError):
                peak = max(peak, int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]))
        time.sleep(0.1)
    running.finish().succeeded()
    return peak / 1024


def _children(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return []


def with_noise(model):
    """Real weights do not compress. Holes would, and Ansible's SSH would send next to nothing."""
    with model.open("r+b") as file:
        file.seek(MIB)
        for _ in range(model.stat().st_size // MIB - 1):
            file.write(os.urandom(MIB))
    return model


def measure():
    with tempfile.TemporaryDirectory() as folder, hosts(3, memory="6g", packages=("libgomp1", "iptables")) as fleet:
        model = with_noise(sparse.write_llama(Path(folder, "large.gguf"), 2 * 10**9))
        nodes = list(map(Node, fleet.names))
        lab.share(model)
        settings = {"model": f"{lab.FILES_URL}/{model.name}", "lock": f"{folder}/lock", "bundle": f"{folder}/bundle"}
        ansible = peak_of(fleet.start("all", playbook=Path(__file__).parent / "baseline/ping.yml"))
        peaks = [peak_of(fleet.start("all", playbook=each, **settings)) for each in ("lock.yml", "bundle.yml")]
        for node in nodes:
            node.sh(f"iptables --append {COUNTER}")
        peaks.append(peak_of(fleet.start("all", "--tags=model", **settings)))
        sent = sum(int(node.sh("iptables -L INPUT -nvx | tail -n 1").split()[1]) for node in nodes)
        yield Figure("Copies that the controller sent", sent / model.stat().st_size, least=1, most=1.05)
    detail = f"{max(peaks):.0f} against {ansible:.0f} for a ping"
    yield Figure("Our own memory on the controller, MiB", max(peaks) - ansible, detail, most=100)
