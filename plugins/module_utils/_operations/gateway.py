"""The gateway's side: what HAProxy runs now, and the health that its next process starts from."""

from __future__ import annotations

import contextlib
import csv
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .._base import files
from .._base.errors import FleetError
from .._base.layout import Instance
from .._base.tls import first_certificate
from .._base.urls import host_in_url
from .._contracts.jobs import JobSecrets
from .._contracts.routes import (
    CERTIFICATE,
    CONFIG,
    FILES,
    HEALTH,
    HOME,
    READER_UNIT,
    ROUTES,
    SIGN_BYTES,
    SIGN_PREFIX,
    SOCKET,
    UNIT,
    GatewayProof,
    GatewayRequest,
    GatewayState,
    Listener,
    ProofResult,
    Route,
    Sighting,
    is_gone,
    with_masked_keys,
)
from .._contracts.shape import InstalledGateway, Target
from .._hardware.capacity import read_memory
from .._hardware.sysfs import read_text
from .._migration import format_1
from .._releases import agents
from .._server.client import Deadline, Reply, Server
from .._system import disks, ports, services
from .._system.process import attempt

SETTLE_SECONDS = 10
SIGHTING_SECONDS = 3


def attend(request: GatewayRequest, secrets: JobSecrets) -> GatewayState | ProofResult:
    return wait_until_up(request["prove"]) if "prove" in request else read_gateway(request, secrets)


def read_gateway(request: GatewayRequest, secrets: JobSecrets) -> GatewayState:
    if not Path("/run/systemd/system").exists():
        raise FleetError("A gateway needs Linux with systemd.")
    installed = _version("version", "/usr/sbin/haproxy", "-v")
    unit, rows = services.supervisor.status(UNIT), _stat_rows()
    return {
        "agents": agents.read_agents(),
        "has_instances": bool(Instance.all()),
        "haproxy": installed,
        "haproxy_offered": None if installed else _version("Version:", "apt-cache", "show", "haproxy"),
        "memory": read_memory(Path("/"), shared_with_gpu=False)["total"],
        "key_limits": (files.load(ROUTES) or {}).get("key_limits", {}),
        "installed": {str(path): files.checksum_of(path) for path in [*FILES, *HOME.glob("*.lua")]},
        "enabled": unit.enabled,
        "running": _running(),
        "invocation": unit.invocation,
        "machine": files.checksum_of(Path("/etc/machine-id")) or "",
        "moved": _moved(),
        "listener": _listener(),
        "routes": with_masked_keys(_routes(), secrets["mask"]),
        "statuses": _statuses(rows),
        "status_seconds": {row["svname"]: int(row["lastchg"]) for row in rows if row.get("lastchg")},
        "stopped_seconds": time.monotonic() - unit.changed if unit.changed and not unit.is_active else None,
        "disks": disks.usage(),
        "port_owner": ports.owner_of(request["host"] or "0.0.0.0", request["port"]),
        "can_listen": ports.is_own_address(request["host"] or "0.0.0.0"),
        "certificate": first_certificate(read_text(CERTIFICATE)),
        "full_disks": disks.full_disks(),
        "sightings": _sightings(request, secrets["keys"]),
    }


def summary() -> InstalledGateway:
    statuses, listener = _statuses(_stat_rows()), _listener() or Listener(host="", port=0, tls=False)
    targets = [
        Target(node=route["node"], address=route["address"], may_answer=not is_gone(statuses.get(route["server"], "")))
        for route in _routes()
    ]
    return {**listener, "invocation": services.supervisor.status(UNIT).invocation, "targets": targets}


def drain(timeout: int) -> None:
    """Close the gateway's port, and wait for the requests that it has taken, those in its queues too."""
    _ask("disable frontend fleet")
    deadline, taken = time.monotonic() + timeout, _requests()
    while taken and time.monotonic() < deadline:
        time.sleep(0.5)
        taken &= _requests()


def _requests() -> set[str]:
    return set(re.findall(r"\bid=(\d+) proto=tcp", _ask("show sess all")))


def wait_until_up(request: GatewayProof) -> ProofResult:
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        running, statuses = _edition(), _statuses(_stat_rows())
        down = {
            name: statuses.get(name, "") for name in request["expected"] if not statuses.get(name, "").startswith("UP")
        }
        is_late = time.monotonic() > deadline
        if running == request["edition"] and (is_late or not down):
            return ProofResult(down=down, invocation=services.supervisor.status(UNIT).invocation)
        if is_late:
            log = services.supervisor.log_of_service(UNIT, 8)
            raise FleetError(f"HAProxy did not load its new configuration:\n{log}See `journalctl -u {UNIT}`.")
        time.sleep(0.2)


def hand_over_health() -> None:
    """Run before each start and reload.

    HAProxy treats a server as healthy until its first check, and would send requests to one that is draining or has
    another model. So the next process inherits this one's check results, and a server that is new to it starts as down.
    """
    known, routes = _servers(), _routes()
    known.update(_renamed(routes, known))
    lines = ["1"]
    for route in routes:
        backend, server = route["backend"], route["server"]
        # Columns 5 and 12 are the state and the health; the address is always taken afresh.
        state, health = (known[server][each] for each in (5, 12)) if server in known else "00"
        weights = f"{route['slots']} {route['slots']}"
        lines.append(f"0 {backend} 0 {server} - {state} 0 {weights} 0 1 0 {health} 6 0 0 0 - {route['port']} -")
    files.write(HEALTH, "\n".join(lines) + "\n")


def _renamed(routes: list[Route], known: dict[str, list[str]]) -> dict[str, list[str]]:
    """A server's name holds its node's. One that takes the place of another is the same server."""
    staying = {route["server"] for route in routes}
    leaving = {(row[1], row[4], row[18]): row for name, row in known.items() if name not in staying}
    renamed = {}
    for route in routes:
        if leaving and route["server"] not in known and not route["pending"]:
            for address in _addresses(route):
                if row := leaving.get((route["backend"], str(address), str(route["port"]))):
                    renamed[route["server"]] = row
    return renamed


def follow_names() -> None:
    """HAProxy looks a name up only when it loads, and a board that is off may have none, or come back with another."""
    if moved := _moved():
        services.log(f"reloading for the new address of {', '.join(moved)}")
        services.supervisor.reload(UNIT)


def _sightings(request: GatewayRequest, keys: dict[str, list[str]]) -> dict[str, Sighting]:
    """A node that is outside the run cannot be read, but its servers tell their model and try a key over HTTP."""
    outside = set(request["outside"])
    routes = {each["server"]: each for each in [*_routes(), *request["listed"]] if each["node"] in outside}
    with ThreadPoolExecutor(32) as pool:
        return dict(zip(routes, pool.map(lambda name: _sight(routes[name], keys.get(name, [])), routes)))


def _sight(route: Route, keys: list[str]) -> Sighting:
    host = host_in_url(route["address"])

    def get(path: str, key: str | None = None) -> Reply:
        url = f"{'https' if route['tls'] else 'http'}://{host}:{route['port']}"
        return Server(url, key, validate_certs=False).get(path, Deadline(SIGHTING_SECONDS))

    try:
        signed = re.search(rf"({SIGN_PREFIX}\w+ ?)+", get("/").text[:SIGN_BYTES])
        return Sighting(
            page=signed[0].strip() if signed else None, accepted=[get("/props", x).status == 200 for x in keys]
        )
    except FleetError:
        return Sighting(page=None, accepted=[])


def _moved() -> list[str]:
    """The servers that are down, and whose name now stands for another address than HAProxy has."""
    tried = {name: row[4] for name, row in _servers().items() if row[5] == "0"}
    down = [route for route in _routes() if route["server"] in tried]
    with ThreadPoolExecutor(16) as pool:  # a name that is gone can take seconds
        found = pool.map(_addresses, down)
    return [route["server"] for route, now in zip(down, found) if now and tried[route["server"]] not in now]


def _addresses(route: Route) -> list[object]:
    with contextlib.suppress(OSError, UnicodeError):
        family = socket.AF_INET if route["ipv4"] else socket.AF_UNSPEC
        return [each[4][0] for each in socket.getaddrinfo(route["address"], None, family)]
    return []


def _routes() -> list[Route]:
    return format_1.read_routes(files.load(ROUTES) or {})


def _listener() -> Listener | None:
    found = re.search(r"^  bind (?!unix@)(\S*):(\d+)( ssl)?", read_text(CONFIG), re.MULTILINE)
    return Listener(host=found[1], port=int(found[2]), tls=bool(found[3])) if found else None


def _servers() -> dict[str, list[str]]:
    return {row[3]: row for row in map(str.split, _ask("show servers state").splitlines()) if len(row) > 19}


def _version(label: str, *command: str) -> list[int] | None:
    """The highest that the command names."""
    found = re.findall(rf"{label} (\d+)\.(\d+)", attempt(list(command)).stdout)
    return max(([int(major), int(minor)] for major, minor in found), default=None)


def _running() -> str | None:
    return _edition() if services.supervisor.is_active(READER_UNIT) else None


def _edition() -> str | None:
    found = re.search(r"^description: (\S+)", _ask("show info"), re.MULTILINE)
    return found[1] if found else None


def _stat_rows() -> list[dict[str, str]]:
    return list(csv.DictReader(_ask("show stat -1 4 -1").splitlines()))


def _statuses(rows: list[dict[str, str]]) -> dict[str, str]:
    return {row["svname"]: f"{row['status']}, {row['check_desc'] or 'not checked'}" for row in rows}


def _ask(command: str) -> str:
    """Empty if HAProxy is not running."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(10)
        connection.connect(str(SOCKET))
        connection.sendall(f"{command}\n".encode())
        return b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode(errors="replace")
    return ""
