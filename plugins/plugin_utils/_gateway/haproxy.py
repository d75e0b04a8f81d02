"""The gateway's configuration. No text of a user's enters it: names and keys are in the script.

The script reads a request's model, holds it in that model's queue, and chooses a server. HAProxy does the rest.

A body must fit in one buffer, since its model may come last. So a large one takes a detour through a second process,
the reader, which alone has large buffers, and comes back with its model in a header.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...module_utils._base.errors import FleetError
from ...module_utils._base.files import digest
from ...module_utils._base.urls import host_in_url
from ...module_utils._contracts.routes import (
    CERTIFICATE,
    HEALTH,
    READER_SOCKET,
    SIGN_BYTES,
    SOCKET,
    Listener,
    Route,
    sign,
)
from .._memory.gateway import MAX_BODY, SMALL_BODY
from .routes import is_closed

MAX_CLIENTS = 8000
HEADROOM = 128 * 1024  # in a buffer, for the headers
QUESTIONS_SOCKET = SOCKET.with_name("questions")
# For requests from the reader, and for those that wait in a process that a reload has replaced, as it checks no
# server any more. Such a process knows only this name, so it must not change.
_NEWEST_SOCKET = SOCKET.with_name("second-hop")

_PROCESS = ["user haproxy", "group haproxy", "hard-stop-after 2h", "nbthread 1", "tune.lua.session-timeout 1h"]
_DEFAULTS = """\
defaults
  mode http
  option http-no-delay  # or tokens arrive in bursts
  option http-server-close  # older servers drop a connection after a stream
  option abortonclose
  timeout http-request 2m
  timeout connect 2s
  timeout check 2s
  timeout client 1h
  timeout server 1h
  # Only a request that found no connection is sent again. One that has crashed a server must not reach the next.
  retries 3
  option redispatch 1
"""
_TO_NODES = """\
  http-request del-header x-llamafleet- -m beg
  use-server %[var(txn.server)] if TRUE
  balance leastconn
  # A node that loses power sends no reset.
  option srvtcpka
  srvtcpka-idle 5s
  srvtcpka-intvl 2s
  srvtcpka-cnt 3
  load-server-state-from-file global
  default-server check inter 1s fall 2 rise 1 observe layer4 error-limit 1 on-error mark-down tcp-ut 11s
  default-server init-addr libc,none
  option httpchk
"""
_ROUTING = """\
  acl decided var(txn.goes_to) -m found
  acl is_json res.fhdr(content-type) -m beg application/json
  acl is_own var(txn.goes_to) -m str reply
  acl has_cors res.fhdr(access-control-allow-origin) -m found
  acl has_origin var(txn.origin) -m found
  acl failed status ge 502
  http-request set-var(txn.origin) req.fhdr(origin)
  http-request lua.before_body
  http-request wait-for-body time 2m unless decided || { var(txn.found) -m len gt 0 }  # or until the buffer is full
  http-request lua.with_body unless decided
  http-request set-log-level debug if { var(txn.quiet) -m found }
  http-request use-service lua.reply if is_own || !decided
  use_backend %[var(txn.goes_to)]
  http-response lua.note_answer
  http-response wait-for-body time 1m if is_json METH_POST !is_own
  http-response lua.look_at_answer if is_json
  .if version_atleast(2.5)
  filter lua.look
  .endif
  http-after-response set-var(txn.failure) status if { status ge 500 } || { status 408 }
  http-after-response set-header access-control-expose-headers retry-after if has_origin is_own
  http-after-response set-header access-control-allow-origin %[var(txn.origin)] if has_origin is_own
  http-after-response set-header access-control-allow-origin %[var(txn.origin)] if has_origin failed !has_cors
  log stdout len 2048 format raw daemon info
  option dontlognull
  log-format "client=%ci %[lua.finish] end=%ts"
"""
_INNER = f"""\
frontend newest
  bind unix@{_NEWEST_SOCKET} user haproxy mode 600
  http-request set-var(txn.earlier) req.fhdr(x-llamafleet-request)
  http-request set-var(txn.found) req.fhdr(x-llamafleet-found)
{_ROUTING}
frontend questions
  bind unix@{QUESTIONS_SOCKET} user haproxy mode 600
  acl for_server req.hdr(x-llamafleet-server) -m found
  http-request use-service lua.list_silent if !for_server {{ path /silent }}
  http-request use-service prometheus-exporter if !for_server
  http-request set-var(txn.server) req.hdr(x-llamafleet-server)
  use_backend %[req.hdr(x-llamafleet-backend)]

backend reader
  server reader unix@{READER_SOCKET}
"""
_TO_NEWEST = f"backend newest\n  server newest unix@{_NEWEST_SOCKET}\n"


def render(routes: Sequence[Route], listener: Listener, certificate: str | None, script: Path) -> tuple[str, str]:
    """The configuration, and its edition: a name by which a running HAProxy tells which one it has.

    `certificate` is the checksum of that file.
    """
    backends = defaultdict(list)
    for route in routes:
        backends[route["backend"]].append(route)
    process = [
        *_PROCESS,
        f"stats socket {SOCKET} mode 600 level admin expose-fd listeners",
        f"server-state-file {HEALTH}",
        f"maxconn {MAX_CLIENTS + 1500}",
        "no strict-limits",
        f"tune.bufsize {SMALL_BODY + HEADROOM}",
        "ssl-default-bind-options ssl-min-ver TLSv1.2",
        "tune.lua.forced-yield 2000000000  # so the script is interrupted only where it waits, and needs no locks",
        "tune.lua.service-timeout 1h",
        f"lua-load {script}",
    ]
    sections = [
        _defaults(),
        _frontend(list(backends), listener),
        _INNER,
        _TO_NEWEST,
        *(_backend(name, servers) for name, servers in backends.items()),
    ]
    edition = digest([process, sections, certificate])
    return _file([_section("global", [*process, f"description {edition}"]), *sections]), edition


def render_reader(script: Path) -> str:
    process = [
        *_PROCESS,
        f"stats socket {READER_SOCKET.with_name('admin')} mode 600 level admin expose-fd listeners",
        "maxconn 2000",
        f"tune.bufsize {MAX_BODY + HEADROOM}",
        f"lua-load {script}",
    ]
    entry = [
        f"bind unix@{READER_SOCKET} user haproxy mode 600",
        "acl told req.fhdr(x-llamafleet-found) -m len gt 0",
        "http-request lua.watch_upload",
        "http-request wait-for-body time 2m unless told",
        "http-request lua.scan unless told",
        "default_backend newest",
    ]
    return _file([_section("global", process), _defaults(), _section("frontend reader", entry), _TO_NEWEST])


def _file(sections: Sequence[str]) -> str:
    return "# Managed by llamafleet.llamacpp.\n" + "\n".join(sections)


def _section(heading: str, lines: Sequence[str]) -> str:
    return f"{heading}\n" + "".join(f"  {line}\n" for line in lines)


def _defaults() -> str:
    errors = [
        _error(502, "server_error", "The node failed while it answered. Try again."),
        _error(503, "unavailable_error", "No node that serves this model is healthy.") + " hdr retry-after 10",
        _error(504, "server_error", "The node did not answer in time."),
    ]
    return _DEFAULTS + "".join(f"  http-error {each}\n" for each in errors)


def _frontend(backends: Sequence[str], listener: Listener) -> str:
    cors = "hdr access-control-allow-origin %[req.fhdr(origin)]"
    lines = [
        f"bind {listener['host']}:{listener['port']}" + (f" ssl crt {CERTIFICATE}" if listener["tls"] else ""),
        f"maxconn {MAX_CLIENTS}",
        "acl asks_health path /health /v1/health",
        *(f"acl healthy nbsrv({name}) gt 0" for name in backends),
        "http-request set-log-level silent if asks_health METH_GET",
        f"http-request return status 200 {_json({'status': 'ok'})} {cors} if asks_health METH_GET healthy",
        f"http-request return {_error(503, 'unavailable_error', 'No node is healthy.')} {cors} if asks_health METH_GET",
        "http-request del-header x-llamafleet- -m beg",
    ]
    return _section("frontend fleet", lines) + _ROUTING


def _backend(name: str, servers: list[Route]) -> str:
    check = [
        f"http-check send meth GET uri / hdr range bytes=0-{SIGN_BYTES - 1}",  # the chat page may follow the signs
        f"http-check expect string {sign(servers[0]['model'])}",
    ]
    lines = [*(["http-check send meth GET uri /health"] if servers[0]["external"] else check), *map(_server, servers)]
    return f"backend {name}\n{_TO_NODES}" + "".join(f"  {line}\n" for line in lines)


def _server(route: Route) -> str:
    if not re.fullmatch(r"[\w.:-]+", route["address"], re.ASCII):
        raise FleetError(f"{route['address']!r} is no address for the gateway. Set ansible_host for {route['node']}.")
    address = host_in_url(route["address"])
    family = "ipv4@" if route["ipv4"] else ""  # or HAProxy takes the first address of a name, which may be IPv6
    tls = " ssl verify none" if route["tls"] else ""
    weight = 0 if is_closed(route) else route["slots"]
    return f"server {route['server']} {family}{address}:{route['port']} weight {weight}{tls}"


def _error(status: int, kind: str, message: str) -> str:
    """In OpenAI's shape, with llama-server's types."""
    return f"status {status} {_json({'error': {'message': message, 'type': kind, 'param': None, 'code': status}})}"


def _json(document: object) -> str:
    return f"content-type application/json string '{json.dumps(document)}'"
