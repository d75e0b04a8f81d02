"""What the gateway costs on loopback, with the same request direct, through it and through that of release 0.2.0."""

import asyncio
import contextlib
import gzip
import json
import os
import random
import resource
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
from aiohttp import web

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._memory.gateway import gateway_memory
from benchmarks.common import Figure
from benchmarks.released_gateway import released_gateway
from lab.clients import chat, client_at, load
from lab.fleet import KEY
from lab.gateway import Gateway, ask, free_port, route
from lab.puppet import Puppet

MIB = 2**20
ORIN_NANO = 7600 * MIB
TEAM = {"team": KEY}  # a key with a name costs the most, as its answers are changed
STREAMS, CHUNKS = 500, 100
SOAK_SECONDS = 300
CHUNK = {
    "choices": [{"finish_reason": None, "index": 0, "delta": {"content": " word"}}],
    "created": 1798761600,
    "id": f"chatcmpl-{'a' * 32}",
    "model": "tiny",
    "object": "chat.completion.chunk",
}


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


@contextlib.contextmanager
def both_gateways(*routes):
    with Gateway() as ours, released_gateway(routes, ORIN_NANO) as old:
        yield ours.load(*(route(*each, keys=TEAM) for each in routes), memory=ORIN_NANO), old


def first_token_ms(client):
    started = time.perf_counter()
    with chat(client, stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
        elapsed = time.perf_counter() - started
        list(stream)
    return elapsed * 1000


def milliseconds(port, body, statuses=(200,), **how):
    started = time.perf_counter()
    assert ask(port, "POST", "/v1/chat/completions", body, **how).status in statuses
    return (time.perf_counter() - started) * 1000


def added(what, turns, most):
    direct, ours, old = map(statistics.median, zip(*turns, strict=True))
    return Figure(what, ours - direct, f"0.2.0 adds {old - direct:.1f}, to {direct:.1f}", most=most)


def with_a_real_server():
    with real_server() as port, both_gateways((port, "tiny", 2)) as (gateway, old):
        clients = [client_at(f"127.0.0.1:{each}") for each in (port, gateway.port, old.port)]
        turns = [[first_token_ms(client) for client in clients] for _ in range(300)]
        yield added("Added to the first token, ms", turns, 2)
        with load(clients[1], workers=30):
            time.sleep(5)
        yield Figure("Peak memory with 30 clients, MiB", gateway.memory() / MIB, most=100)


def cpu_seconds(processes):
    ticks = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13] for pid in processes]
    return sum(int(count) for own in ticks for count in own) / os.sysconf("SC_CLK_TCK")


def with_many_streams():
    """Each stream has 10 chunks a second, so that they reach the gateway one by one."""

    async def answer(request):
        if request.method == "GET":
            return web.Response(text=sign("tiny"))
        await request.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(CHUNKS):
            await asyncio.sleep(random.uniform(0.05, 0.15))
            await response.write(f"data: {json.dumps(CHUNK, separators=(',', ':'))}\n\n".encode())
        return response

    async def chunks_through(port):
        async def stream():
            async with session.post(f"http://127.0.0.1:{port}/v1/chat/completions", json={}) as response:
                return (await response.read()).count(b"data: ")

        connector, headers = aiohttp.TCPConnector(limit=0), {"Authorization": f"Bearer {KEY}"}
        async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
            return sum(await asyncio.gather(*(stream() for _ in range(STREAMS))))

    def rate_of(port, processes):
        before, chunks = cpu_seconds(processes), asyncio.run(chunks_through(port))
        return chunks / (cpu_seconds(processes) - before), chunks

    async def compare():
        runner, routes = web.ServerRunner(web.Server(answer)), []
        await runner.setup()
        for _ in range(2):  # a server has at most 256 slots
            port = free_port()
            await web.TCPSite(runner, "127.0.0.1", port, backlog=STREAMS).start()
            routes.append((port, "tiny", STREAMS // 2))

        def in_turns():
            with both_gateways(*routes) as (gateway, old):
                ours = [gateway.haproxy.pid, gateway.routers[-1].pid]
                return rate_of(gateway.port, ours), rate_of(old.port, old.processes)

        try:
            return await asyncio.to_thread(in_turns)
        finally:
            await runner.cleanup()

    (rate, chunks), (old_rate, _chunks) = asyncio.run(compare())
    yield Figure("Streamed chunks for each CPU-second", rate, f"0.2.0 has {old_rate:.0f}", least=10_000)
    yield Figure(f"Chunks lost in {STREAMS} streams at once", STREAMS * CHUNKS - chunks, most=0)


def with_large_bodies():
    line = 'print("a line of code, with its quotes and its line break")\n'
    with (
        Puppet() as server,
        Puppet("second") as other,
        both_gateways((server.port, "tiny", 2), (other.port, "second", 2)) as (gateway, old),
    ):
        for kind, text in {"an image": "A" * 10**7, "source code": line * (10**7 // len(json.dumps(line)))}.items():
            body = json.dumps({"messages": [{"role": "user", "content": text}], "model": "tiny"}).encode()
            turns = [[milliseconds(port, body) for port in (server.port, gateway.port, old.port)] for _ in range(9)]
            yield added(f"Added to 10 MB of {kind}, with the model last, ms", turns, 100)


def worst_bodies():
    """Each with its headers. Some are just within a limit, and so cost more than those that are refused."""

    def document(value):
        padding = b"A" * (16 * MIB - len(value) - 100)
        return b'{"model":"tiny","value":' + value + b',"padding":"' + padding + b'"}'

    def many(item, count):
        return b"[" + b",".join([item] * count) + b"]"

    values = [many(b"0", 8_000_000), many(b"{}", 5_000_000), b"[" * 8_000_000 + b"]" * 8_000_000, b"1" * 4_000_000]
    values += [many(b"0", 499_000), many(b"{}", 249_000), many('"😀 and a word"'.encode(), 200_000)]
    values += [
        b'"' + b"\\\\" * 8_000_000 + b'"',
        b'"' + b'\\"' * 8_000_000 + b'"',
        many(b'"' + b"a" * 257 + b'"', 60_000),
    ]
    bomb = gzip.compress(b" " * 2**30, 9)
    return [*((document(value), {}) for value in values), (bomb, {"Content-Encoding": "gzip"})]


def with_the_worst_bodies():
    def send(body):
        milliseconds(gateway.port, body[0], (400, 413, 500, 503), headers=body[1])  # none has a message

    planned = gateway_memory(ORIN_NANO)
    with real_server() as port, Puppet("second") as other, Gateway() as gateway, ThreadPoolExecutor(8) as pool:
        gateway.load(route(port, keys=TEAM), route(other.port, "second", keys=TEAM), memory=ORIN_NANO)
        # The cap counts the threads' stacks, which are reserved and never used.
        resource.prlimit(gateway.routers[-1].pid, resource.RLIMIT_DATA, (planned + 64 * MIB,) * 2)
        sending, delays = [pool.submit(send, body) for body in worst_bodies() * 4], []
        while not all(each.done() for each in sending):
            delays.append(milliseconds(gateway.port, {"model": "second"}))
        for each in sending:
            each.result()
        assert "MemoryError" not in gateway.log
        yield Figure("Longest request beside the worst 16 MiB bodies, ms", max(delays), most=500)
        yield Figure("Peak memory with those bodies, MiB", gateway.memory() / MIB, most=planned // MIB)


def through_cuts():
    def disturb(seed):
        choose = random.Random(seed)
        while time.monotonic() < deadline:
            body = {"hold": choose.random() < 0.7, "stream": choose.random() < 0.5}
            body["padding"] = "A" * choose.choice([10] * 20 + [30_000] * 5 + [MIB])
            connection = gateway.begin(body, headers={"X-Conversation-Id": "talk"} if choose.random() < 0.1 else {})
            time.sleep(choose.uniform(0, 0.2))
            if choose.random() < 0.5:
                connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()

    limits, sizes = {"team": {"concurrent": 12}}, []
    with Puppet() as first, Puppet() as second, Gateway() as gateway, ThreadPoolExecutor(16) as pool:
        routes = [route(server.port, slots=4, keys=TEAM) for server in (first, second)]
        gateway.load(*routes, limits=limits)
        deadline = time.monotonic() + SOAK_SECONDS
        clients = [pool.submit(disturb, seed) for seed in range(16)]
        while time.monotonic() < deadline:
            gateway.load(*random.sample(routes, random.randint(1, 2)), limits=limits)
            sizes.append(gateway.memory("VmRSS") / MIB)
            time.sleep(1)
        for client in clients:
            client.result()
        gateway.load(*routes, limits={"team": {"concurrent": 1}})
        gateway.ask("DELETE", "/v1/stream?conv_id=talk")
        time.sleep(2)
        leaked = gateway.metric("(?:slots_in_use|queue_length)") + (gateway.post({}).status != 200)
    fifth = len(sizes) // 5
    early, late = statistics.median(sizes[fifth : 2 * fifth]), statistics.median(sizes[-fifth:])
    yield Figure("Memory in the fifth minute of cuts, against the second", late / early, f"{late:.0f} MiB", most=1.05)
    yield Figure("Slots and limits that have leaked", leaked, most=0)


def with_a_large_fleet():
    def statuses(_worker):
        return [gateway.post({"model": "tiny"}).status for _ in range(10**5) if not reloading.done()]

    def reload():
        for count in range(999, 994, -1):
            keys = {**TEAM, **{f"name {n}": f"key {n}" for n in range(count)}}
            own = route(server.port, keys=keys)
            gateway.load(*({**own, "node": f"node-{n}.example", "server": f"node-{n}"} for n in range(300)))

    with Puppet() as server, Gateway() as gateway, ThreadPoolExecutor(9) as pool:
        gateway.load(route(server.port, keys=TEAM))
        reloading = pool.submit(reload)
        found = [status for each in pool.map(statuses, range(8)) for status in each]
        reloading.result()
        yield Figure("The routes file for 300 nodes and 1,000 keys, MB", gateway.table.stat().st_size / 1e6, most=1)
    yield Figure("Requests lost as it is read 5 times", len(found) - found.count(200), f"of {len(found)}", most=0)


def measure():
    parts = (with_a_real_server, with_many_streams, with_large_bodies, with_the_worst_bodies, with_a_large_fleet)
    for part in (*parts, through_cuts):
        yield from part()
