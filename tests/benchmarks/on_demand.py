"""The real model behind the router, against a plain instance, and a swap against a bare load."""

import shlex
import statistics
import time

import lab
from benchmarks.common import PLAIN_PORT, hosts, ratio
from benchmarks.pairs import ask_in_turns, speedup, unit_of
from lab.fleet import Node

ROUNDS = 20
# Timed on the node: from the start of the process to its first token.
BARE_LOAD = """
import json, subprocess, sys, time, urllib.request
began, server = time.monotonic(), subprocess.Popen(sys.argv[2:], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
for _ in range(6000):
    try:
        urllib.request.urlopen("http://127.0.0.1:%d/completion", sys.argv[1].encode())
        break
    except OSError:
        time.sleep(0.01)
print(time.monotonic() - began)
server.kill()
server.wait()
"""


def first_token(server, model):
    began = time.monotonic()
    body = {"prompt": "Once upon a time", "n_predict": 1, "cache_prompt": False, "model": model}
    assert server.request("/completion", body)[0] == 200
    return time.monotonic() - began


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

        large = smol | {"ctx_size": 8192, "parallel": 8}  # the host holds one of them
        fleet.run("all", models={"one": large, "two": large}, model=None, remove_instances=True).succeeded()
        (command,) = [x["status"]["args"] for x in router.request("/v1/models")[1]["data"] if x["id"] == "one"]
        body = '{"prompt": "Once upon a time", "n_predict": 1}'
        bare = shlex.join(["python3", "-c", BARE_LOAD % PLAIN_PORT, body, *command, "--port", str(PLAIN_PORT)])
        turns = []
        for _ in range(9):
            first_token(router, "one")
            swap = first_token(router, "two")
            router.request("/models/unload", {"model": "two"})
            router.wait_for("test $(pgrep -c llama-server) = 1")
            turns.append((swap, float(router.sh(bare))))
        yield ratio("A swap, to the first token", *map(statistics.median, zip(*turns, strict=True)), "s", most=1.2)
