"""The gateway's real configuration and script in a real HAProxy, on loopback and without systemd."""

import contextlib
import http.client
import json
import platform
import re
import signal
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.routes import READER_SOCKET, SOCKET
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway import haproxy, script
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import distinct, route_to
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.endpoints import Endpoint
from lab.common import LabError, cached, sh, wait_until
from lab.fleet import KEY
from lab.mirror import debian_mirror

SUITES = {"2.6": "bookworm", "3.0": "trixie"}


def program(version):
    """The command that runs Debian's HAProxy with its own libraries."""
    suite = SUITES[version]

    def unpack(folder):
        keyring = "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"
        source = f"deb {debian_mirror()} {suite} main"
        sh("mmdebstrap", keyring, "--variant=extract", "--include=haproxy", suite, folder / "root", source)

    root = cached(f"downloads/haproxy-{suite}", unpack) / "root"
    libraries = [root / prefix / f"{platform.machine()}-linux-gnu" for prefix in ("lib", "usr/lib")]
    loader = next(path for folder in libraries for path in folder.glob("ld-linux*"))
    return [loader, "--library-path", ":".join(map(str, libraries)), root / "usr/sbin/haproxy"]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def route(port, model="tiny", slots=2, keys=None, **more):
    """`keys` maps names to keys."""
    names = [(key_tag(key), name) for name, key in ({"team": KEY} if keys is None else keys).items()]
    tags = [tag for tag, _name in names]
    endpoint = Endpoint(model, "0.0.0.0", port, False, slots, True, [], tags, "completion", False, key_names=names)
    return route_to(f"node-{port}", "127.0.0.1", endpoint._replace(**more), is_gateway=False)


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def send(port, method, path, body=None, key=KEY, headers=None, timeout=60):
    """Returns the connection, whose answer is still to be read. A body that is an iterator is sent in chunks."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    headers = {**({"Authorization": f"Bearer {key}"} if key else {}), **(headers or {})}
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a refusal may come before the body has gone
        connection.request(method, path, json.dumps(body).encode() if isinstance(body, dict) else body, headers)
    return connection


def answer_of(connection):
    with contextlib.closing(connection):
        reply = connection.getresponse()
        return Answer(reply.status, reply.headers, reply.read().decode(errors="replace"))


def ask(port, method, path, body=None, **how):
    return answer_of(send(port, method, path, body, **how))


class Gateway:
    def __init__(self, version="2.6"):
        self.version, self.port, self.processes = version, free_port(), []
        self._folder = tempfile.TemporaryDirectory()  # a socket's path must be short
        self.folder = Path(self._folder.name)
        self.reader = None
        (self.folder / "reader").mkdir()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in filter(None, [*self.processes, self.reader]):
            process.kill()
            process.wait()
        self._folder.cleanup()

    @property
    def log(self):
        return (self.folder / "log").read_text() if self.processes else ""

    def load(self, *routes, limits=None, memory=2**30, up=None):
        """Start or reload it, and wait until `up` servers have passed their check: by default all."""
        routes, listener = distinct(routes), {"host": "127.0.0.1", "port": self.port, "tls": False}
        text, edition = haproxy.render(routes, listener, "", self.folder / "main.lua")
        taking_over = ["-x", self.folder / "socket", "-sf", str(self.processes[-1].pid)] if self.processes else []
        self.processes.append(self._start("main", text, script.render(routes, limits or {}, memory), *taking_over))
        if self.reader:
            self.reader.send_signal(signal.SIGUSR1)
            self.reader.wait(30)
        reader = haproxy.render_reader(self.folder / "reader.lua")
        (self.folder / "reader/socket").unlink(missing_ok=True)
        self.reader = self._start("reader", reader, script.render_reader(memory))

        def is_ready():
            if self.processes[-1].poll() is not None or self.reader.poll() is not None:
                raise LabError(f"HAProxy ended:\n{self.log}")
            checked = self.admin("show stat -1 4 -1").count("L7OK") >= (len(routes) if up is None else up)
            return (
                f"Pid: {self.processes[-1].pid}\n" in self.admin("show info")
                and checked
                and (self.folder / "reader/socket").exists()
            )

        wait_until(is_ready, f"HAProxy to load {edition}", 30)
        return self

    def _start(self, name, config, lua, *flags):
        def write(suffix, text):
            moved = text.replace(str(READER_SOCKET.parent), str(self.folder / "reader"))
            (self.folder / f"{name}.{suffix}").write_text(moved.replace(str(SOCKET.parent), str(self.folder)))

        write("lua", lua)
        write("cfg", re.sub(r" +(user|group) haproxy|.*server-state.*", "", config))
        with (self.folder / "log").open("a") as log:
            command = [*program(self.version), "-db", "-f", self.folder / f"{name}.cfg", *flags]
            return subprocess.Popen(command, stdout=log, stderr=log)

    def admin(self, command):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(10)
            connection.connect(str(self.folder / "socket"))
            connection.sendall(f"{command}\n".encode())
            return b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode()
        return ""

    def ask(self, method, path, body=None, **how):
        return ask(self.port, method, path, body, **how)

    def post(self, body, path="/v1/chat/completions", **how):
        return self.ask("POST", path, body, **how)

    def begin(self, body, path="/v1/chat/completions", **how):
        return send(self.port, "POST", path, body, **how)

    def metric(self, name, key=KEY, **labels):
        """The sum of its series that have these labels."""
        found = re.findall(rf"^llamafleet_{name}{{(.*)}} (\S+)$", self.ask("GET", "/metrics", key=key).text, re.M)
        return sum(float(value) for own, value in found if all(f'{x}="{y}"' in own for x, y in labels.items()))

    def wait_for(self, name, value, **labels):
        wait_until(lambda: self.metric(name, **labels) == value, f"{name} to be {value}", 30)

    @property
    def peak_memory(self):
        statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in (self.processes[-1], self.reader)]
        return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) * 1024
