"""Power cuts that lose unsynced data. The node must boot into a release that answers, and the next run must finish."""

import random
import shlex
import time

import pytest

import lab
from lab import tiny
from lab.common import sha256, wait_until
from lab.fleet import Node, project_with_hook

VM = "lab-vm"
# A stage has begun when what its pattern matches has changed. The cut comes at most this many seconds later.
STAGES = {
    "download": ("/var/lib/llamafleet/fleet-cache/*.partial*", 5),
    "staging": ("/var/lib/llamafleet/instances/default/releases/*", 1),
    "switch": ("/run/llamafleet/instances/default/active", 12),
    "prune": ("/var/lib/llamafleet/instances/default/releases/{previous}/*", 0.2),
}
THREE_CUTS = [("download", 5, False), ("switch", 5, True), ("prune", 5, False)]
TWENTY_CUTS = [pytest.param(stage, seed, seed == 4, marks=pytest.mark.soak) for seed in range(5) for stage in STAGES]
WAIT_FOR_CHANGE = """
import contextlib, glob, os, sys, time
def matches():
    return set(map(os.path.realpath, glob.glob(sys.argv[1], include_hidden=True)))
before = matches()
with contextlib.suppress(FileNotFoundError):  # a link that goes while it is being read is a change too
    while matches() == before:
        time.sleep(float(sys.argv[2]) / 10)
"""


@pytest.fixture(scope="module", autouse=True)
def nothing_is_left_behind(fleet):
    yield
    fleet.run(VM).succeeded()
    folders = "models instances/default/releases fleet-cache"
    counts = Node(VM).sh(f"cd /var/lib/llamafleet; for each in {folders}; do ls -A $each | wc -l; done")
    assert counts.split() == ["2", "2", "0"]


@pytest.mark.parametrize(("stage", "seed", "new_agent"), THREE_CUTS + TWENTY_CUTS)
def test_a_power_cut(fleet, tmp_path, stage, seed, new_agent):
    node, (pattern, seconds) = Node(VM), STAGES[stage]
    if stage == "prune" and not node.sh(f"readlink {node.home}/previous || true"):
        fleet.run(VM, alias="earlier").succeeded()
    old, new = node.model, f"{stage}-{seed}"
    file, model = tmp_path / "model/fresh-F16.gguf", f"lab/{new}-GGUF"
    file.parent.mkdir()
    tiny.write_model(file, "F16", seed=list(new.encode()))
    lab.control.publish(model, file.parent)
    change = {"model": model, "alias": new}
    if new_agent:
        change["project"] = project_with_hook(tmp_path / "collection", "clean", f"_ = {new!r}")
    if stage == "prune":
        pattern = pattern.format(previous=node.sh(f"basename $(readlink {node.home}/previous)"))
    if stage == "download":  # every request, as the first is only for the header
        lab.control.fault("*/fresh-F16.gguf", rate=file.stat().st_size // 20, times=None)

    running = fleet.start(VM, **change)
    try:
        # An emulated run can take ten minutes to reach its prune.
        node.sh(shlex.join(["timeout", "1200", "python3", "-c", WAIT_FOR_CHANGE, pattern, str(min(seconds, 3))]))
        time.sleep(random.Random(new).uniform(0, seconds))
    except lab.LabError:
        pytest.fail(f"The run did not reach its {stage}:\n{running.kill().output[-3000:]}")
    lab.power_cut(VM, meanwhile=running.kill)
    lab.control.reset()
    lab.control.publish(model, file.parent)  # which the reset forgets, with the slow rate

    wait_until(node.answers, "the node to answer", 240)  # without SSH, whose logins would slow the boot
    node.wait_until_it_answers()
    assert node.model in {"download": {old}, "staging": {old}, "switch": {old, new}, "prune": {new}}[stage]
    if stage == "download":
        node.sh(f"test ! -e /var/lib/llamafleet/models/{sha256(file)}")  # or the cut came too late
    fleet.run(VM, **change).succeeded()
    assert node.model == new
    assert node.sh(f"sha256sum {node.release}/model/*").split()[0] == sha256(file)
