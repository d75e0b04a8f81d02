"""The real model behind the router, against a plain instance, and a swap against a bare load."""

import shlex
import statistics
import time

import lab
from benchmarks.common import PLAIN_PORT, hosts, ratio
from lab.fleet import KEY, Node

ASK = {"prompt": "Once upon a time", "ignore_eos": True, "temperature": 0, "cache_prompt": False}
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


def seconds(server, model, tokens):
    began = time.monotonic()
    assert server.request("/completion", ASK | {"model": model, "n_predict": tokens}, key=KEY)[0] == 200
    return time.monotonic() - began


def measure():
    smol = {"model": lab.models.SMOLLM}
    with hosts(1, memory="3g") as fleet:
        instances = {"default": {"models": {"one": smol}}, "plain": {"port": 8081}}
        fleet.run("all", instances=instances, ctx_size=512, **smol).succeeded()
        router, plain = Node(fleet.names[0]), Node(fleet.names[0], "plain", 8081)
        turns = [[64 / seconds(server, "one", 64) for server in (router, plain)] for _ in range(25)]
        yield ratio(
            "Tokens a second, on the wall clock",
            *map(statistics.median, zip(*turns, strict=True)),
            "tokens/s",
            least=0.95,
        )

        large = smol | {"ctx_size": 8192, "parallel": 8}  # the host holds one of them
        fleet.run("all", models={"one": large, "two": large}, model=None, remove_instances=True).succeeded()
        (command,) = [x["status"]["args"] for x in router.request("/v1/models")[1]["data"] if x["id"] == "one"]
        body = '{"prompt": "Once upon a time", "n_predict": 1}'
        bare = shlex.join(["python3", "-c", BARE_LOAD % PLAIN_PORT, body, *command, "--port", str(PLAIN_PORT)])
        turns = []
        for _ in range(9):
            seconds(router, "one", 1)
            swap = seconds(router, "two", 1)
            router.request("/models/unload", {"model": "two"})
            router.wait_for("test $(pgrep -c llama-server) = 1")
            turns.append((swap, float(router.sh(bare))))
        yield ratio("A swap, to the first token", *map(statistics.median, zip(*turns, strict=True)), "s", most=1.2)
