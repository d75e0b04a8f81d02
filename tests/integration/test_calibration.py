"""The search for faster flags, against a real llama-server and a real model."""

import itertools
import time

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations.search import Trials, search
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Deadline, Server
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.speed import Workload, speed

FREE = {"main": 0, "gpu": 0}


@pytest.mark.slow
@pytest.mark.parametrize("build", ["current"])
def test_flags_that_change_nothing_are_no_gain(start_server):
    (model,) = lab.models.smollm().glob("*.gguf")
    servers, ends = {}, time.monotonic() + 600

    def measure(changes, kinds, seed):
        words = tuple(word for pair in changes.items() for word in pair)
        servers[words] = servers.get(words) or Server(start_server("-m", model, "-c", 1024, "-np", 1, *words).url)
        return {kind: speed(servers[words], kind, seed, Workload(1024, 32, 128, 4), Deadline(60)) for kind in kinds}

    candidates = [{"changes": {"--timeout": str(100 + x)}, "only_with": {}, "extra": FREE} for x in range(6)]
    trials = Trials(measure, lambda _changes: None, lambda: ends - time.monotonic(), itertools.count())
    finding = search({"model": "smol", "candidates": candidates, "spare": FREE}, {}, trials, print)
    assert (finding["changes"], finding["untried"], len(finding["tried"]) >= 6) == ({}, [], True)
