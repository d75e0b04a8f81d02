"""A swap of two models on a node that holds one, against the same command started by hand."""

import shlex
import statistics
import time

import lab
from benchmarks.common import PLAIN_PORT, hosts, ratio
from lab.fleet import Node

TURNS = 31
# Timed on the node: from the start of the process to its first token, and from its SIGTERM to its end.
BY_HAND = """
import subprocess, sys, time, urllib.request
began, server = time.monotonic(), subprocess.Popen(sys.argv[2:], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
for _ in range(6000):
    try:
        urllib.request.urlopen("http://127.0.0.1:%d/completion", sys.argv[1].encode())
        break
    except OSError:
        time.sleep(0.01)
else:
    server.kill()
    sys.exit("The server gave no token.")
answered = time.monotonic()
server.terminate()
server.wait()
print(answered - began, time.monotonic() - answered)
"""


def first_token(server, model):
    began = time.monotonic()
    body = {"prompt": "Once upon a time", "n_predict": 1, "cache_prompt": False, "model": model}
    assert server.request("/completion", body)[0] == 200
    return time.monotonic() - began


def seconds(statistic, memory, **settings):
    """The times of a swap, of a bare load, and of a bare load and a stop."""
    with hosts(1, memory=memory) as fleet:
        model = {"model": lab.models.SMOLLM, **settings}
        fleet.run("all", models={"one": model, "two": model}).succeeded()
        router = Node(fleet.names[0])
        assert router.value_of("--models-max") == "1"
        (command,) = [x["status"]["args"] for x in router.request("/v1/models")[1]["data"] if x["id"] == "one"]
        body = '{"prompt": "Once upon a time", "n_predict": 1}'
        by_hand = shlex.join(["python3", "-c", BY_HAND % PLAIN_PORT, body, *command, "--port", str(PLAIN_PORT)])
        turns = []
        for _ in range(TURNS):
            first_token(router, "one")
            swap = first_token(router, "two")
            router.request("/models/unload", {"model": "two"})
            router.wait_for("test $(pgrep -c llama-server) = 1")
            load, stop = map(float, router.sh(by_hand).split())
            turns.append((swap, load, load + stop))
    return map(statistic, zip(*turns, strict=True))


def measure():
    swap, load, _ = seconds(statistics.median, "768m", ctx_size=4096, parallel=1)
    yield ratio("A swap, to the first token, against a bare load", swap, load, "s", most=1.2)
    # Unfavourable: the cache is ten times the weights, and the kernel must free it before the next model may start.
    # A virtual machine's time to supply that much memory varies more than twofold, so the fastest turn counts.
    swap, load, load_and_stop = seconds(min, "3g", ctx_size=8192, parallel=8)
    yield ratio("The same with a cache of 1.4 GiB", swap, load, "s")
    yield ratio("  Against a stop and a load by hand", swap, load_and_stop, "s", most=1.2)
