"""Starts the lab's services: all of them in the background for hosts, or the Hub alone inside a test."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lab import images, models, network, registry, source
from lab.common import ADDRESS, CACHE, CDN_NAME, FILES, LANE, PACKAGE, PORTS, LabError, wait_until
from lab.hub import CdnHandler, Hub, HubHandler
from lab.mirror import MirrorHandler, debian_mirror
from lab.remote import Control, ControlHandler
from lab.traffic import Traffic
from lab.web import Server

PID_FILE = CACHE / f"services{LANE}.pid"
LOG = CACHE / f"services{LANE}.log"
COMMAND = ["-m", "lab", "serve"]


@dataclass(frozen=True)
class LocalHub:
    url: str
    control: Control


@contextlib.contextmanager
def local_hub(repositories=None, files=FILES):
    """The stand-in Hub on loopback. `repositories` maps names to folders, and defaults to the tiny ones."""
    hub, traffic = Hub(models.tiny_repositories() if repositories is None else repositories), Traffic()
    loopback = ("127.0.0.1", 0)
    with Server("cdn", loopback, CdnHandler, traffic, hub=hub) as cdn:
        cdn_url = f"http://localhost:{cdn.server_address[1]}"
        with (
            Server("hub", loopback, HubHandler, traffic, hub=hub, files=files, cdn=lambda _: cdn_url) as front,
            Server("control", loopback, ControlHandler, Traffic(), hub=hub, watched=traffic) as control,
        ):
            yield LocalHub(front.url, Control(control.url))


def serve():
    """Run every service on the bridge, until a signal ends the process group."""
    hub, traffic = Hub(models.repositories()), Traffic()

    def listen(service, handler, traffic=traffic, **context):
        Server(service, (ADDRESS, PORTS[service]), handler, traffic, **context)

    def cdn(client):
        return f"http://{ADDRESS if client == ADDRESS else CDN_NAME}:{PORTS['cdn']}"  # only hosts know the name

    listen("hub", HubHandler, hub=hub, files=FILES, cdn=cdn)
    listen("cdn", CdnHandler, hub=hub)
    listen("git", source.GitHandler, root=source.repository().parent)
    listen("apt", MirrorHandler, upstream=debian_mirror(), store=CACHE / "apt")
    listen("registry", registry.RegistryHandler)
    listen("control", ControlHandler, Traffic(), hub=hub, watched=traffic)
    registry.start().wait()


def start():
    """Bring up the network and the services, unless they are up."""
    if os.geteuid() != 0:
        raise LabError("The lab needs root for its hosts and their network. Try again with sudo.")
    network.create(images.bare())
    if _pid():
        return
    # Whatever is slow the first time is made here, where the developer sees it.
    source.repository()
    registry.program()
    for folder in models.repositories().values():
        for model in folder.rglob("*.gguf"):
            share(model)
    with LOG.open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *COMMAND],
            cwd=PACKAGE.parent,
            env={**os.environ, "LLAMAFLEET_LAB_CACHE": str(CACHE)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    PID_FILE.write_text(str(process.pid))
    # The registry starts last.
    wait_until(lambda: process.poll() is not None or _listening(registry.BACKEND), f"the services (see {LOG})")
    if process.poll() is not None:
        raise LabError(f"The services did not start:\n{LOG.read_text()}")


def stop():
    if pid := _pid():
        os.killpg(pid, signal.SIGTERM)
        wait_until(lambda: not _pid(), "the services to stop")
    PID_FILE.unlink(missing_ok=True)
    network.remove()


def share(path):
    """Serve a file of this machine at /files/, under its own name."""
    FILES.mkdir(parents=True, exist_ok=True)
    link = FILES / path.name
    link.unlink(missing_ok=True)
    link.symlink_to(path.absolute())


def _pid():
    """The services' process id, unless it has ended or now belongs to something else."""
    try:
        pid = int(PID_FILE.read_text())
        arguments = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    except (OSError, ValueError):
        return None
    return pid if arguments[1:-1] == COMMAND else None


def _listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
