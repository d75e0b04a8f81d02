"""What the benchmarks share: figures, turns, and hosts that both playbooks can run on."""

import contextlib
import resource
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import lab
from lab.common import sha256
from lab.fleet import Fleet

FOLDER = Path(__file__).parent
PLAIN_PORT = 8090  # beside our server


@dataclass
class Figure:
    what: str
    value: float
    detail: str = ""
    least: float | None = None
    most: float | None = None

    @property
    def is_met(self):
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)

    def __str__(self):
        bounds = [f"{word} {x}" for word, x in (("at least", self.least), ("at most", self.most)) if x is not None]
        verdict = f"{' and '.join(bounds)}: {'met' if self.is_met else 'MISSED'}" if bounds else ""
        return f"{self.what:<58}{self.value:>7.2f}  {verdict:<36}{self.detail}"


def ratio(what, ours, theirs, unit, **target):
    return Figure(what, ours / theirs, f"{ours:.2f} against {theirs:.2f} {unit}", **target)


class Cost(NamedTuple):
    wall: float
    cpu: float  # the controller's: ansible-playbook, its workers and their ssh clients


def cost_of(run):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.monotonic(), cpu()
    run().succeeded()
    return Cost(time.monotonic() - started, cpu() - used)


def in_turns(turns, *runs):
    """Each run's median cost. Taking turns spreads the machine's moods evenly."""
    costs = zip(*([cost_of(run) for run in runs] for _ in range(turns)), strict=True)
    return [Cost(*map(statistics.median, zip(*each, strict=True))) for each in costs]


class Bench(Fleet):
    """Fresh hosts, which are both our nodes and the plain playbook's."""

    def __init__(self, folder, names):
        self.names = names
        inventory = Path(folder, f"{len(names)}.ini")
        inventory.write_text("\n".join(["[llama]", *names, "[llama_nodes:children]", "llama"]))
        super().__init__(inventory)

    def first(self, count):
        return Bench(self.inventories[1].parent, self.names[:count])

    def plain(self, model, *flags):
        archive = lab.engine_archive()
        return self.run(
            "all",
            *flags,
            playbook=FOLDER / "baseline/site.yml",
            port=PLAIN_PORT,
            ctx_size=512,
            binary_url=f"{lab.FILES_URL}/{archive.name}",
            binary_checksum=f"sha256:{sha256(archive)}",
            model_url=f"{lab.FILES_URL}/{model.name}",
            model_checksum=f"sha256:{sha256(model)}",
        )

    def ping(self):
        return self.run("all", playbook=FOLDER / "baseline/ping.yml")


@contextlib.contextmanager
def hosts(count, **options):
    names = [f"lab-bench-{number}" for number in range(1, count + 1)]
    try:
        lab.up(*(lab.Host(name, **options) for name in names))
        lab.control.reset()
        with tempfile.TemporaryDirectory() as folder:
            yield Bench(folder, names)
    finally:
        lab.down(*names)
