"""A gateway's files and routes, and what it tells the controller about itself."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

from .._base import layout
from .._base.files import digest
from .keys import masked
from .state import AgentState, Disk, Owner

UNIT = "llamafleet-gateway.service"
HOME = layout.STATE / "gateway"
CONFIG, CERTIFICATE, ROUTES = HOME / "haproxy.cfg", HOME / "tls.pem", HOME / "routes.json"
SOCKET, HEALTH = Path("/run/llamafleet-gateway/socket"), Path("/run/llamafleet-gateway/health")
READER_UNIT, READER_CONFIG = "llamafleet-gateway-reader.service", HOME / "reader.cfg"
READER_SOCKET = Path("/run/llamafleet-gateway-reader/socket")
NAMES_UNIT, NAMES_TIMER = "llamafleet-gateway-names.service", "llamafleet-gateway-names.timer"
UNITS = (UNIT, READER_UNIT, NAMES_UNIT, NAMES_TIMER)
FILES = [CERTIFICATE, CONFIG, READER_CONFIG, ROUTES, *(layout.UNITS / unit for unit in UNITS)]

SIGN_PREFIX = "serving-"
SIGN_BYTES = 1000  # of a page, which hold the signs of all its models


class Route(TypedDict):
    node: str
    model: str
    address: str
    ipv4: bool  # whether only an IPv4 address of the name will do
    port: int
    tls: bool
    slots: int
    key_tags: list[str]
    key_names: list[str]  # of those keys. Empty for one that has none
    keyless: bool  # it has no key at all, rather than none that the gateway may use
    anonymous: bool  # it is meant to be used without a key
    other_names: list[str]
    kind: str  # completion, embedding or rerank
    resting: bool  # llama_state is drained or stopped
    pending: bool  # it does not count as one more model: a change has not reached all its nodes, or has left it behind
    external: bool
    reported: str  # what an external server calls the model. The gateway uses it only while it lists that name
    on_demand: bool  # a router loads it for a request
    context: int  # of one that is on demand, which may not be there to tell
    # The names in HAProxy. Each derives from its server or model, so none inherits another's health state.
    backend: str
    server: str


class KeyLimit(TypedDict, total=False):
    concurrent: int
    per_minute: int


class SavedRoutes(TypedDict):
    """routes.json."""

    routes: list[Route]
    key_tags: list[str]  # those that the gateway accepts
    key_limits: dict[str, KeyLimit]


class Listener(TypedDict):
    host: str  # empty for all addresses
    port: int
    tls: bool


class Sighting(TypedDict):
    """What a gateway sees of a server on a node that is not in the run."""

    page: str | None  # the signs in its page, if it answers and has any
    accepted: list[bool]  # for each of the inventory's keys


class GatewayState(TypedDict):
    agents: AgentState
    has_instances: bool
    haproxy: list[int] | None  # its version
    haproxy_offered: list[int] | None
    memory: int
    key_limits: dict[str, KeyLimit]
    installed: dict[str, str | None]  # path -> checksum
    enabled: bool
    running: str | None  # the edition of the configuration that HAProxy has loaded
    invocation: str
    machine: str  # a cloned disk has the same, so it counts only together with the host's name
    listener: Listener | None
    moved: list[str]  # the servers whose name has a new address
    routes: list[Route]
    statuses: dict[str, str]  # by server, in HAProxy's words
    status_seconds: dict[str, int]  # by server, how long it has had that status. A reload starts it again
    stopped_seconds: float | None  # how long the gateway has not run, if that is known
    disks: list[Disk]
    port_owner: Owner | None
    can_listen: bool  # whether llama_gateway_host is one of its addresses
    certificate: str  # the public part
    full_disks: list[str]
    sightings: dict[str, Sighting]  # by server


class GatewayProof(TypedDict):
    edition: str
    expected: list[str]  # the servers that it must reach


class ProofResult(TypedDict):
    down: dict[str, str]  # the expected servers that it does not reach, each with what it says of them
    invocation: str


class GatewayRequest(TypedDict, total=False):
    host: str
    port: int
    outside: list[str]  # the nodes that are not in the run
    listed: list[Route]  # the inventory's routes to those, without keys
    prove: GatewayProof


def script_path(checksum: str) -> Path:
    """Named after its content, so that the configuration that names it changes both in one step."""
    return HOME / f"script-{checksum[:12]}.lua"


def with_masked_keys(routes: list[Route], secret: str) -> list[Route]:
    return [{**route, "key_tags": masked(route["key_tags"], f"{secret} {route['server']}")} for route in routes]


def is_gone(status: str) -> bool:
    """Whether HAProxy finds nothing on a server's port. One that is drained is down too, but still answers."""
    return status.startswith("DOWN") and "Layer4" in status


def sign(alias: str) -> str:
    """The text in its page by which a server tells the gateway which model it serves."""
    return SIGN_PREFIX + digest(alias)
