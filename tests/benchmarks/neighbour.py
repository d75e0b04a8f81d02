"""A node copies 1 GB from its neighbour, encrypted, against the plain HTTP of release 0.2.0. Both are on loopback."""

import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import Figure
from lab import released
from lab.common import PROJECT

SIZE, TURNS = 10**9, 7

# Each end is a process of its own, with the node code of one release or the other.
GIVER = """
import json, sys, time
from module_utils._transfer.offer import Server
started = time.process_time()
server = Server({sys.argv[1]: sys.argv[2]}, "secret", [0], "127.0.0.1")
print(json.dumps({"port": server.port, "certificate": getattr(server, "certificate", None)}), flush=True)
server.serve_one_visit(60)
print(time.process_time() - started)
"""
RECEIVER = """
import json, pathlib, sys, time
from module_utils._transfer.neighbour import visit
offer = {**json.loads(sys.argv[3]), "giver": "giver", "secret": "secret", "addresses": ["127.0.0.1"]}
started, used = time.monotonic(), time.process_time()
with visit(offer, 0) as neighbour:
    neighbour.fetch(sys.argv[1], None, pathlib.Path(sys.argv[2]), lambda *progress: None, False)
print(time.monotonic() - started, time.process_time() - used)
"""


def copy(project, checksum, source):
    """The seconds on the wall clock, and those of the receiver's and the giver's CPU."""
    target, options = source.with_name("copy"), {"cwd": project / "plugins", "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", GIVER, checksum, source], **options) as giver:
        argv = [sys.executable, "-c", RECEIVER, checksum, target, giver.stdout.readline()]
        received = subprocess.run(argv, check=True, timeout=600, **options).stdout
        given = giver.stdout.read()
    target.unlink()
    return [*map(float, received.split()), float(given)]


def measure():
    with tempfile.TemporaryDirectory() as folder:
        source, block, digest = Path(folder, "source"), os.urandom(10**6), hashlib.sha256()
        with source.open("wb") as stream:
            for _ in range(SIZE // len(block)):
                stream.write(block)
                digest.update(block)
            os.fsync(stream.fileno())
        projects = (released.tree("0.2.0"), PROJECT)
        pairs = [[copy(project, digest.hexdigest(), source) for project in projects] for _ in range(TURNS)]
    for index, (what, least) in enumerate([("Speed", 0.7), ("The receiver's CPU", None), ("The giver's CPU", None)]):
        plain, ours = (statistics.median(pair[side][index] for pair in pairs) for side in (0, 1))
        ratios = sorted(old[index] / new[index] if least else new[index] / old[index] for old, new in pairs)
        detail = f"{ours:.2f} against {plain:.2f} s; pairs from {ratios[0]:.2f} to {ratios[-1]:.2f}"
        yield Figure(f"{what}, against plain HTTP", statistics.median(ratios), detail, least=least)
