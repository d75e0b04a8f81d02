"""The real model behind the router, against a plain instance."""

import lab
from benchmarks.common import hosts
from benchmarks.pairs import ask_in_turns, speedup, unit_of
from benchmarks.swap import first_token
from lab.fleet import Node

ROUNDS = 20


def measure():
    smol = {"model": lab.models.SMOLLM}
    with hosts(1, memory="3g") as fleet:
        instances = {"default": {"models": {"one": smol}}, "plain": {"port": 8081}}
        fleet.run("all", instances=instances, ctx_size=512, **smol).succeeded()
        router, plain = Node(fleet.names[0]), Node(fleet.names[0], "plain", 8081)
        pairs = []
        for _ in range(ROUNDS):
            router.sh(f"systemctl restart {router.unit} {plain.unit}")
            for server in (router, plain):
                first_token(server, "one")
            pair = unit_of(router), unit_of(plain)
            pairs += [ask_in_turns(pair, "Once upon a time", first=first, model="one") for first in (0, 1)]
        yield speedup("Tokens a second, with the way through the router", pairs, 0.95, lambda answer: answer.in_all)
