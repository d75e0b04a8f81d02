"""The real model on a head and a worker, against the same two commands started by hand."""

import json

import lab
from benchmarks.common import PLAIN_PORT, hosts
from benchmarks.pairs import Server, ask_in_turns, by_hand, fresh_pair, speedup, unit_of
from lab.fleet import Node

ROUNDS = 20


def measure():
    with hosts(2) as fleet:
        head = Node(fleet.names[0])
        fleet.run("all", model=lab.models.SMOLLM, ctx_size=512, workers=fleet.names[1]).succeeded()
        worker = Node(fleet.names[1], Node(fleet.names[1]).sh("ls /var/lib/llamafleet/instances"))
        port = head.value_of("--rpc").rpartition(":")[2]
        words = json.loads(worker.sh(f"cat {worker.home}/current/manifest.json"))["arguments"]
        work = [worker.sh("ls /var/lib/llamafleet/engines/*/*/ggml-rpc-server")]
        work += [str(PLAIN_PORT) if word == port else word for word in words]
        serve = [word.replace(f":{port}", f":{PLAIN_PORT}") for word in head.arguments[:-1]]
        pairs = []
        for number in range(ROUNDS):
            head.sh(f"systemctl stop {head.unit}")
            worker.sh(f"systemctl restart {worker.unit}")
            with by_hand(worker, work) as other, fresh_pair(head, serve, unit_first=number % 2) as heads:
                workers = unit_of(worker), other
                pair = [Server(x.node, x.processes + y.processes) for x, y in zip(heads, workers, strict=True)]
                pairs += [ask_in_turns(pair, "Once upon a time", first=first) for first in (0, 1)]
    yield speedup("Tokens a second", pairs, least=0.95)
