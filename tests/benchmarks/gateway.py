"""What the gateway costs: real HAProxy and a real server on loopback, with the same request direct and through it."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.script import QUEUE_LENGTH
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._memory.gateway import gateway_memory
from benchmarks.common import Figure
from lab.clients import chat, client_at, load
from lab.common import wait_until
from lab.fleet import KEY
from lab.gateway import Gateway, answer_of, ask, free_port, route
from lab.puppet import Puppet

MIB = 2**20
ORIN_NANO = 7600 * MIB
MODELS = ("tiny", "second", "third")


@contextlib.contextmanager
def real_server():
    port = free_port()
    with tempfile.TemporaryDirectory() as gate:
        Path(gate, "index.html").write_text(sign("tiny"))
        flags = ["--port", port, "--alias", "tiny", "--api-key", KEY, "--path", gate, "--threads", 1, "--parallel", 2]
        command = [lab.engine_dir() / "llama-server", "-m", lab.models.tiny() / "tiny-F16.gguf", *map(str, flags)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, env={"PATH": os.defpath}) as process:
            try:
                yield port
            finally:
                process.kill()


def first_token_ms(client):
    started = time.perf_counter()
    with chat(client, stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
        elapsed = time.perf_counter() - started
        list(stream)
    return elapsed * 1000


def added(what, turns, most):
    direct, through = map(statistics.median, zip(*turns, strict=True))
    return Figure(what, through - direct, f"{through:.1f} against {direct:.1f}", most=most)


def with_a_real_server():
    with real_server() as port, Gateway() as gateway:
        gateway.load(route(port), memory=ORIN_NANO)
        wait_until(lambda: ask(port, "GET", "/health").status == 200, "the server")
        clients = [client_at(f"127.0.0.1:{each}") for each in (port, gateway.port)]
        turns = [[first_token_ms(client) for client in clients] for _ in range(300)]
        yield added("Added to the first token, ms", turns, 3)
        with load(clients[1], workers=30):
            time.sleep(5)
        yield Figure("Peak memory with 30 clients, MiB", gateway.peak_memory / MIB, most=200)


def with_large_bodies():
    def milliseconds(port, body):
        started = time.perf_counter()
        assert ask(port, "POST", "/v1/chat/completions", body).status == 200
        return (time.perf_counter() - started) * 1000

    line = 'print("a line of code, with its quotes and its line break")\n'
    with Puppet() as server, Puppet("second") as other, Gateway() as gateway:
        gateway.load(route(server.port), route(other.port, "second"), memory=ORIN_NANO)
        for kind, text in {"an image": "A" * 10**7, "source code": line * (10**7 // len(json.dumps(line)))}.items():
            body = json.dumps({"messages": [{"role": "user", "content": text}], "model": "tiny"}).encode()
            turns = [[milliseconds(port, body) for port in (server.port, gateway.port)] for _ in range(9)]
            yield added(f"Added to 10 MB of {kind}, with the model last, ms", turns, 200)
        largest = json.dumps({"model": "tiny", "padding": "A" * (16 * MIB - 100)}).encode()
        with ThreadPoolExecutor(30) as pool:
            list(pool.map(lambda _: milliseconds(gateway.port, largest), range(60)))
        planned = gateway_memory(ORIN_NANO) // MIB
        yield Figure("Peak memory with 30 clients of 16 MiB, MiB", gateway.peak_memory / MIB, most=planned)


def with_full_queues():
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Puppet(model)) for model in MODELS]
        gateway = stack.enter_context(Gateway()).load(*(route(x.port, x.model) for x in servers), memory=ORIN_NANO)
        body = {"hold": True, "messages": [{"role": "user", "content": "word " * 6000}]}
        waiting = [gateway.begin(body | {"model": model}) for model in MODELS for _ in range(QUEUE_LENGTH + 2)]
        gateway.wait_for("queue_length", len(MODELS) * QUEUE_LENGTH)
        for server in servers:
            server.release.set()
        assert {answer_of(each).status for each in waiting} == {200}
        yield Figure("Peak memory with three full queues of 30 kB requests, MiB", gateway.peak_memory / MIB, most=200)


def through_reloads():
    def statuses(_worker):
        return [gateway.post({"model": "tiny"}).status for _ in range(10**5) if not reloading.done()]

    def reload():
        for count in range(99, 94, -1):
            keys = {"team": KEY, **{f"name {n}": f"key {n}" for n in range(count)}}
            gateway.load(*({**route(server.port, keys=keys), "server": f"node-{n}"} for n in range(200)))

    with Puppet() as server, Gateway() as gateway, ThreadPoolExecutor(9) as pool:
        gateway.load(route(server.port))
        reloading = pool.submit(reload)
        found = [status for each in pool.map(statuses, range(8)) for status in each]
        reloading.result()
    yield Figure(
        "Lost in 5 reloads with 200 nodes and 100 keys", len(found) - found.count(200), f"of {len(found)}", most=0
    )


def measure():
    for part in (with_a_real_server, with_large_bodies, with_full_queues, through_reloads):
        yield from part()
