"""The real model on a head and a worker, against the same two commands started by hand."""

import json
import shlex

import lab
from benchmarks.common import PLAIN_PORT, hosts, ratio, speeds_in_turns, start_by_hand
from lab.fleet import Node


def measure():
    with hosts(2) as fleet:
        head, worker = map(Node, fleet.names)
        fleet.run("all", model=lab.models.SMOLLM, ctx_size=512, workers=worker.name).succeeded()
        port = head.value_of("--rpc").rpartition(":")[2]
        words = json.loads(worker.sh("cat /var/lib/llamafleet/instances/*/current/manifest.json"))["arguments"]
        words = [str(PLAIN_PORT) if word == port else word for word in words]
        worker.sh(
            f"setsid /var/lib/llamafleet/engines/*/*/ggml-rpc-server {shlex.join(words)} < /dev/null > /dev/null 2>&1 &"
        )
        worker.wait_for(f"grep -q ':{PLAIN_PORT:04X} ' /proc/net/tcp")
        command = [word.replace(f":{port}", f":{PLAIN_PORT}") for word in head.arguments[:-1]]
        speeds = speeds_in_turns(25, head, start_by_hand(head, command, PLAIN_PORT))
    yield ratio("Tokens a second", *speeds, "tokens/s", least=0.95)
