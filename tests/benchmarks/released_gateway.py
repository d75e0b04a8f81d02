"""The gateway of release 0.2.0, as a program with its own modules. It prints its port and processes, and waits."""

import contextlib
import json
import os
import subprocess
import sys
from typing import NamedTuple

from lab import released

_PROGRAM = """
import json, sys
from lab.gateway import Gateway, route
with Gateway() as gateway:
    gateway.load(*(route(*each) for each in json.loads(sys.argv[1])), memory=int(sys.argv[2]))
    print(json.dumps([gateway.port, [gateway.processes[-1].pid, gateway.reader.pid]]), flush=True)
    sys.stdin.read()
"""


class Running(NamedTuple):
    port: int
    processes: list


@contextlib.contextmanager
def released_gateway(routes, memory):
    """Each route is a port, a model and its slots."""
    tree = released.tree("0.2.0")
    environment = os.environ | {"PYTHONPATH": f"{tree}/collections:{tree}/tests"}
    command = [sys.executable, "-c", _PROGRAM, json.dumps(routes), str(memory)]
    with subprocess.Popen(command, cwd=tree, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Running(*json.loads(next(line for line in process.stdout if line.startswith(b"["))))
