"""Tells apart two servers whose speeds differ by less than the machine's noise.

A shared machine's speed changes within one answer, so both get the prompt at once and run in short turns. Two processes
with a copy of the model each can differ by several percent for as long as they run, so each round starts both afresh.
"""

import contextlib
import itertools
import os
import shlex
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

from benchmarks.common import PLAIN_PORT, Figure
from lab.common import podman
from lab.fleet import Node
from lab.hosts import container

TURN = 0.05  # seconds: a few tokens


class Answer(NamedTuple):
    text: str
    generating: float  # seconds on the wall clock, less those for which the server was stopped
    in_all: float  # the same, from the request to the reply


class Server(NamedTuple):
    node: Node
    processes: tuple  # folders in a host's /proc, since its process numbers mean nothing here

    def send(self, number):
        for folder in self.processes:
            process = os.open(folder, os.O_DIRECTORY)
            signal.pidfd_send_signal(process, number)
            os.close(process)


def _folders(node, numbers):
    init = podman("inspect", "--format={{.State.Pid}}", container(node.name))
    return tuple(f"/proc/{init}/root/proc/{number}" for number in numbers.split())


def unit_of(node):
    """A router's models are its children."""
    main = node.show("MainPID")
    return Server(node, _folders(node, node.sh(f"ps -o pid= --pid {main} --ppid {main}")))


@contextlib.contextmanager
def by_hand(node, command):
    """A program beside the unit. The command must have it listen on PLAIN_PORT."""
    number = node.sh(f"setsid {shlex.join(command)} < /dev/null > /dev/null 2>&1 & echo $!")
    try:
        node.wait_for(f"grep -q ':{PLAIN_PORT:04X} 00000000:0000 0A' /proc/net/tcp")
        yield Server(Node(node.name, port=PLAIN_PORT), _folders(node, number))
    finally:
        node.sh(f"kill -KILL {number}")
        node.wait_for(f"test ! -e /proc/{number}")


@contextlib.contextmanager
def fresh_pair(node, command, unit_first):
    """The node's unit, and a llama-server by hand beside it."""
    # A mapped model would otherwise keep its place in memory.
    model = shlex.quote(command[command.index("--model") + 1])
    node.sh(f"systemctl stop {node.unit} && dd if={model} iflag=nocache count=0")
    if unit_first:
        node.sh(f"systemctl start {node.unit}")
    with by_hand(node, [*command, "--host", "0.0.0.0", "--port", str(PLAIN_PORT)]) as other:
        node.wait_for(f"curl -sf localhost:{PLAIN_PORT}/health")
        node.sh(f"systemctl start {node.unit}")
        yield unit_of(node), other


def ask_in_turns(pair, prompt, tokens=64, *, first, model=None):
    """Each one's answer. `first` is the index of the one that begins."""
    body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "temperature": 0, "cache_prompt": False}
    turns = {server: [] for server in pair}
    with ThreadPoolExecutor() as pool:
        try:
            for server in pair:
                server.send(signal.SIGSTOP)
            replies = {server: pool.submit(_generate, server.node, body | {"model": model}) for server in pair}
            for server in itertools.cycle([pair[first], pair[1 - first]]):
                if all(reply.done() for reply in replies.values()):  # each has a timeout
                    break
                began = time.monotonic()
                server.send(signal.SIGCONT)
                wait([replies[server]], TURN)
                server.send(signal.SIGSTOP)
                turns[server].append((began, time.monotonic()))
        finally:
            for server in pair:
                server.send(signal.SIGCONT)
    return [_answer(turns[server], *replies[server].result()) for server in pair]


def _generate(node, body):
    """The text, and when its generation began and ended."""
    reply = node.request("/completion", body)[1]
    ended = time.monotonic()
    assert reply["timings"]["predicted_n"] == body["n_predict"]
    return reply["content"], ended - reply["timings"]["predicted_ms"] / 1000, ended


def _answer(turns, text, began, ended):
    def seconds_since(start):
        return sum(max(0, min(stopped, ended) - max(resumed, start)) for resumed, stopped in turns)

    return Answer(text, seconds_since(began), seconds_since(0))


def speedup(what, pairs, least=None, seconds=lambda answer: answer.generating):
    low, middle, high = statistics.quantiles(seconds(other) / seconds(ours) for ours, other in pairs)
    return Figure(what, middle, f"{middle:.3f}; half of {len(pairs)} pairs from {low:.2f} to {high:.2f}", least=least)
