"""The gateway's configuration. Users' text enters it only as hexadecimal digits or escapes.

A request takes three hops, which are joined by sockets.

1. The first reads the body for its model and conversation. It retries a 502: HAProxy 2.6 does not retry a request whose
   connection times out, as when a node loses power, and the later hops turn the one into the other.
2. The second is the model's queue, and lets as many through as its servers have slots.
3. The third chooses a node. A process that was replaced by a reload checks no server's health any more, but the sockets
   always lead to the newest process. So a request waits here for only a second, and the second hop then sends it again.

A body must fit in one buffer, since its model may come last, and each hop copies that whole buffer for a retry, however
little is in it. So the first two hops of a large body are in a second process, the reader. Only it has large buffers.
"""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...module_utils._base.errors import FleetError
from ...module_utils._base.files import digest
from ...module_utils._base.sizes import MIB
from ...module_utils._contracts.routes import CERTIFICATE, HEALTH, READER_SOCKET, SOCKET, Listener, Route, sign

MAX_BODY = 16 * MIB
SMALL_BODY = MIB // 2
MAX_CLIENTS = 512
MAX_LARGE_BODIES = 16  # at once; more of them wait
HEADROOM = 128 * 1024  # for the headers

QUEUE_SECONDS = 3600
_NO_SERVER = 599  # between the hops, for the one 503 that is not retried
_NO_SERVER_TEXT = "No node that serves this model is healthy."
_CHOOSER_SOCKET = SOCKET.with_name("chooser")
# Version 0.1.0 sends its requests here, as long as a reload has not ended its processes.
_OLDER_SOCKET = SOCKET.with_name("second-hop")
_GLOBAL = f"""\
global
  user haproxy
  group haproxy
  stats socket {SOCKET} mode 600 level admin expose-fd listeners
  server-state-file {HEALTH}
  maxconn {3 * MAX_CLIENTS + 64}
  tune.bufsize {SMALL_BODY + HEADROOM}
  ssl-default-bind-options ssl-min-ver TLSv1.2
"""
_DEFAULTS = """\
defaults
  mode http
  option http-no-delay  # or tokens arrive in bursts
  option http-server-close  # older servers drop a connection after a stream
  option abortonclose
  timeout http-request 2m
  timeout connect 2s
  timeout check 2s
  timeout queue 1h
  timeout client 1h
  timeout server 1h
  retries 3
"""
_TO_NODES = f"""\
  balance leastconn
  timeout queue 1s
  http-response set-status {_NO_SERVER} if {{ status 503 }}
  option redispatch 1
  retry-on conn-failure empty-response 503
  # A node that loses power sends no reset.
  option srvtcpka
  srvtcpka-idle 5s
  srvtcpka-intvl 2s
  srvtcpka-cnt 3
  load-server-state-from-file global
  default-server check inter 1s fall 2 rise 1 observe layer4 error-limit 1 on-error mark-down tcp-ut 11s
  default-server init-addr libc,none
  option httpchk
  http-check send meth GET uri /
"""


def render(
    routes: Sequence[Route], listener: Listener, certificate: str | None, key_tags: Sequence[str]
) -> tuple[str, str]:
    """The configuration, and its edition: a name by which a running HAProxy tells which one it has.

    `certificate` is the checksum of that file.
    """
    backends = {name: list(group) for name, group in itertools.groupby(routes, lambda route: route["backend"])}
    models = _models(routes)
    sections = [
        _defaults(),
        _frontend(models, listener, key_tags),
        _section("backend reader", [f"server reader unix@{READER_SOCKET} maxconn {MAX_LARGE_BODIES}"]),
        *_first_hops(routes, SOCKET.with_name("queue"), in_order=True),
        _chooser(),
        *(_backend(name, servers) for name, servers in backends.items()),
    ]
    edition = digest([_GLOBAL, sections, certificate])
    return "\n".join([f"# Managed by llamafleet.llamacpp.\n{_GLOBAL}  description {edition}\n", *sections]), edition


def render_reader(routes: Sequence[Route]) -> str:
    process = [
        "user haproxy",
        "group haproxy",
        f"stats socket {READER_SOCKET.with_name('admin')} mode 600 level admin expose-fd listeners",
        f"maxconn {6 * MAX_LARGE_BODIES}",
        f"tune.bufsize {MAX_BODY + HEADROOM}",
    ]
    entry = [
        *_entry(READER_SOCKET),
        _too_large(),  # a chunked body tells its size only now
        "default_backend first-hop",
    ]
    sections = [
        _section("global", process),
        _defaults(),
        _section("frontend reader", entry),
        *_first_hops(routes, READER_SOCKET.with_name("queue"), in_order=False),
    ]
    return "# Managed by llamafleet.llamacpp.\n" + "\n".join(sections)


def _models(routes: Sequence[Route]) -> dict[str, str]:
    """By backend."""
    return {route["backend"]: route["model"] for route in routes}


def _section(heading: str, lines: Sequence[str]) -> str:
    return f"{heading}\n" + "".join(f"  {line}\n" for line in lines)


def _defaults() -> str:
    errors = {
        502: "The node failed while it answered. Try again.",
        503: _NO_SERVER_TEXT,
        504: "The node did not answer in time.",
    }
    return _DEFAULTS + "".join(f"  http-error {_error(status, text)}\n" for status, text in errors.items())


def _too_large() -> str:
    return f"{_refusal(413, f'The body is larger than {MAX_BODY // MIB} MiB.')} if {{ req.body_size gt {MAX_BODY} }}"


def _frontend(models: dict[str, str], listener: Listener, key_tags: Sequence[str]) -> str:
    listing = [{"id": model, "object": "model", "created": 0, "owned_by": "llamacpp"} for model in models.values()]
    lines = [
        f"bind {listener['host']}:{listener['port']}" + (f" ssl crt {CERTIFICATE}" if listener["tls"] else ""),
        f"maxconn {MAX_CLIENTS}",
        *(f"acl healthy nbsrv({name}) gt 0" for name in models),
        f"http-request return status 200 {_json({'status': 'ok'})} if {{ path /health }} healthy",
        f"{_refusal(503, 'No node is healthy.')} if {{ path /health }}",
        *_require_key(key_tags),
        "http-request use-service prometheus-exporter if { path /metrics }",
        f"http-request return status 200 {_json({'object': 'list', 'data': listing})} if {{ path /v1/models /models }}",
        _too_large(),
        "http-request wait-for-body time 2m",  # or until the buffer is full
        f"use_backend reader if {{ req.body_size gt {SMALL_BODY} }}",
        "default_backend first-hop",
    ]
    return _section("frontend fleet", lines)


def _first_hops(routes: Sequence[Route], socket: Path, in_order: bool) -> list[str]:
    """With `in_order`, requests wait in line for a slot. Otherwise each asks again every second."""
    slots: Counter[str] = Counter()
    for route in routes:
        slots[route["backend"]] += route["slots"]
    onward = ["retry-on 502 empty-response", f"server queue unix@{socket}"]
    older = [f"bind unix@{_OLDER_SOCKET} user haproxy mode 600"] if in_order else []
    entry = [*older, *_entry(socket), "use_backend queue-%[req.hdr(x-llamafleet-backend)]"]
    queues = [
        _section(
            f"backend queue-{name}",
            [
                f"retries {QUEUE_SECONDS}",
                "retry-on 503",
                f"http-response set-status 503 if {{ status {_NO_SERVER} }}",
                f"server chooser unix@{_CHOOSER_SOCKET}" + (f" maxconn {count}" if in_order else ""),
            ],
        )
        for name, count in slots.items()
    ]
    first = _section("backend first-hop", [*_name_the_conversation(), *_route(_models(routes)), *onward])
    return [first, _section("frontend queue", entry), *queues]


def _chooser() -> str:
    unavailable = _error(503, _NO_SERVER_TEXT).replace("status 503", f"status {_NO_SERVER}", 1)
    lines = [
        *_entry(_CHOOSER_SOCKET),
        f"http-request return {unavailable} unless {{ req.hdr(x-llamafleet-backend),nbsrv gt 0 }}",
        "http-request set-var(txn.chat) req.hdr(x-llamafleet-chat) if { req.hdr(x-llamafleet-chat) -m len 16 }",
        "use_backend %[req.hdr(x-llamafleet-backend)]",
    ]
    return _section("frontend chooser", lines)


def _entry(socket: Path) -> list[str]:
    return [f"bind unix@{socket} user haproxy mode 600", "http-request wait-for-body time 2m"]


def _require_key(key_tags: Sequence[str]) -> list[str]:
    """Each node checks the key again."""
    if not key_tags:
        return []
    return [
        "http-request set-var(txn.key) req.fhdr(x-api-key),sha2(256),hex",
        "http-request set-var(txn.key) req.fhdr(authorization),bytes(7),sha2(256),hex",
        *(f"acl keyed var(txn.key) -m str {tag}" for tag in key_tags),
        f"{_refusal(401, 'Invalid API Key')} if !keyed",
    ]


def _name_the_conversation() -> list[str]:
    """By its first message that is not a system prompt, which many conversations may share."""
    lines = [
        "http-request set-var(txn.role) req.body,json_query('$.messages[0].role')",
        "acl instructed var(txn.role) -m str system developer",
    ]
    for index, when in enumerate(["{ var(txn.role) -m found } !instructed", "instructed"]):
        for path in (f"$.messages[{index}].content", f"$.messages[{index}].content[0].text"):
            lines.append(f"http-request set-var(txn.chat) req.body,json_query('{path}'),xxh64,hex if {when}")
    return [*lines, "http-request set-header x-llamafleet-chat %[var(txn.chat)]"]


def _route(models: dict[str, str]) -> list[str]:
    digits = {name: model.encode().hex().upper() for name, model in models.items()}
    # With one model in the fleet a request need not name it, unless it is a form, which may name another unseen.
    ambiguous = "!named { req.hdr(content-type) -m beg multipart }" if len(models) == 1 else "!named"
    return [
        "http-request set-var(txn.model) url_param(model),url_dec,hex",
        "http-request set-var(txn.model) req.body,json_query('$.model'),hex",
        "acl named var(txn.model) -m found",
        *(f"acl known var(txn.model) -m str {each}" for each in digits.values()),
        f"{_refusal(404, 'No such model. GET /v1/models lists them.', 'model_not_found')} if named !known",
        f"{_refusal(400, 'Name a model in a JSON body. GET /v1/models lists them.')} if {ambiguous}",
        *(
            f"http-request set-header x-llamafleet-backend {name} if {{ var(txn.model) -m str {each} }} || !named"
            for name, each in digits.items()
        ),
    ]


def _backend(name: str, servers: list[Route]) -> str:
    lines = [
        f"http-check expect string {sign(servers[0]['model'])}",
        # A conversation returns to the node that holds its cache, unless that node is full.
        "stick-table type string len 16 size 100k expire 1h",
        "stick store-request var(txn.chat)",
        *(
            f"http-request set-var(txn.spill) bool(1) if {{ var(txn.chat),table_server_id({name}) eq {number} }} "
            f"{{ srv_conn_free({name}/{route['server']}) le 0 }}"
            for number, route in enumerate(servers, start=1)
        ),
        "stick match var(txn.chat) unless { var(txn.spill) -m found }",
        *(_server(route, number) for number, route in enumerate(servers, start=1)),
    ]
    return f"backend {name}\n{_TO_NODES}" + "".join(f"  {line}\n" for line in lines)


def _server(route: Route, number: int) -> str:
    if not re.fullmatch(r"[\w.:-]+", route["address"], re.ASCII):
        raise FleetError(f"{route['address']!r} is no address for the gateway. Set ansible_host for {route['node']}.")
    address = f"[{route['address']}]" if ":" in route["address"] else route["address"]
    family = "ipv4@" if route["ipv4"] else ""  # or HAProxy takes the first address of a name, which may be IPv6
    tls = " ssl verify none" if route["tls"] else ""
    slots = f"maxconn {route['slots']} weight {route['slots']}"
    return f"server {route['server']} {family}{address}:{route['port']} id {number} {slots}{tls}"


def _refusal(status: int, message: str, code: str | None = None) -> str:
    return f"http-request return {_error(status, message, code)}"


def _error(status: int, message: str, code: str | None = None) -> str:
    """In OpenAI's shape, with llama-server's types."""
    kinds = {401: "authentication_error", 502: "server_error", 503: "unavailable_error", 504: "server_error"}
    error = {
        "message": message,
        "type": kinds.get(status, "invalid_request_error"),
        "param": None,
        "code": code or status,
    }
    return f"status {status} {_json({'error': error})}"


def _json(document: object) -> str:
    escaped = re.sub(r"[^\w .,:{}\[\]/-]", lambda found: f"\\x{ord(found[0]):02x}", json.dumps(document))
    return f'content-type application/json string "{escaped}"'
