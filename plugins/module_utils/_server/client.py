"""A small HTTP client for one llama-server. It uses no proxy, follows no redirect and never exceeds its deadline."""

from __future__ import annotations

import contextlib
import copy
import http.client
import json
import re
import socket
import ssl
import threading
import time
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple, TypedDict, TypeVar
from urllib.parse import SplitResult, urlencode, urlsplit

from .._base.errors import FleetError
from .._base.sizes import MIB, human_size
from .._base.urls import host_in_url

T = TypeVar("T")

DEFAULT_PORT = 8080
MAX_RESPONSE = 16 * MIB
TICK = 0.1  # seconds between two checks of the clock and of the server's process


class ProbeError(FleetError):
    """A server did not answer as it should. `kind` says how, in one word that a program can act on."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class _OfNewerBuilds(TypedDict, total=False):
    read_tokens: int  # of all prompts so far
    cached_tokens: int  # those that it did not have to read


class Activity(_OfNewerBuilds):
    asleep: bool
    requests: int  # being served or queued
    decoded: int  # batches computed so far: the only counter that moves during a request


class Deadline:
    """The time left for waiting. Every wait also ends as soon as `alive` returns False."""

    def __init__(self, seconds: float, alive: Callable[[], bool] | None = None) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds
        self._alive = alive

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def at_most(self, seconds: float) -> Deadline:
        return Deadline(min(seconds, self.left), self._alive)

    def wait(self, event: threading.Event) -> bool:
        """Return whether the event came in time."""
        while not event.wait(min(TICK, self.left)):
            if self._alive and not self._alive():
                raise ProbeError("died", "llama-server exited before it had answered. Its log says why.")
            if not self.left:
                return False
        return True

    def pause(self) -> None:
        self.at_most(TICK).wait(threading.Event())


class Reply(NamedTuple):
    status: int
    text: str  # of a streamed completion, the last event
    first_event: float = 0.0  # time.monotonic() when a streamed completion began to arrive

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return None


def dig(data: Any, *path: str | int, default: T) -> T:
    """Return the value at `path` in JSON of any shape, if it is there and has the type of `default`."""
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return default
    if isinstance(default, float) and isinstance(data, int):
        data = float(data)
    return data if isinstance(data, type(default)) else default


def dig_list(data: Any, *path: str | int) -> list[Any]:
    return dig(data, *path, default=[])


class Server:
    def __init__(
        self, url: str, api_key: str | None = None, validate_certs: bool = True, ca_path: str | None = None
    ) -> None:
        self._address = _parse_url(url)
        self.url = self._address.geturl()
        self.api_key = (api_key or "").strip()
        if not self.api_key.isprintable():
            raise ProbeError("invalid", "The API key holds a line break or a control character. Give a single key.")
        self._tls = _tls_context(validate_certs, ca_path) if self._address.scheme == "https" else None
        self._routing: dict[str, str] = {}

    def without_key(self) -> Server:
        other = copy.copy(self)
        other.api_key = ""
        return other

    def behind_router(self, model: str, *, load: bool = False) -> Server:
        """Address one model of a router, which by default loads any model that a request names."""
        other = copy.copy(self)
        other._routing = {"model": model} if load else {"model": model, "autoload": "false"}
        return other

    def get(self, path: str, deadline: Deadline) -> Reply:
        with contextlib.closing(self.send(path, deadline)) as call:
            return call.reply()

    def send(self, path: str, deadline: Deadline, body: Mapping[str, object] | None = None) -> Call:
        """Start a GET, or a POST of `body`. The caller closes the call."""
        headers = {"Content-Type": b"application/json"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}".encode()
        if self._routing:
            path += "?" + urlencode(self._routing)
            body = body and {**body, "model": self._routing["model"]}
        # The socket's own limit only ends a call that the deadline has given up on already.
        options: dict[str, Any] = {"port": self._address.port, "timeout": deadline.left + 1}
        host = self._address.hostname or ""
        if self._tls:
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(host, context=self._tls, **options)
        else:
            connection = http.client.HTTPConnection(host, **options)
        return Call(self.url, connection, self._address.path + path, headers, body, deadline)

    def accept(self, reply: Reply, path: str) -> Any:
        """Return the JSON of a good reply, or raise what the server said."""
        if reply.status == 200:
            return reply.json
        if reply.status == 401:
            problem = "refuses the API key" if self.api_key else "needs an API key"
            raise ProbeError("wrong_key", f"{self.url} {problem}. Give one of the keys in its llama_api_key.")
        said = dig(reply.json, "error", "message", default="no reason given")
        said = said.replace(self.api_key, "***") if self.api_key else said
        raise ProbeError("server_error", f"{self.url}{path} gave HTTP {reply.status}: {said[:300]}. Its log says more.")

    def counters(self, deadline: Deadline) -> dict[str, str]:
        """What /metrics shows. Older builds round to six digits, and print a million as 1e+06."""
        return dict(re.findall(r"^llamacpp:(\w+) (\S+)$", self.get("/metrics", deadline).text, re.MULTILINE))

    def activity(self, timeout: float | Deadline) -> Activity | None:
        """Say what the server is doing, or None if it does not tell in time. It needs --metrics.

        Older builds notice that a client has gone only in a second without such a call, and never sleep while polled.
        """
        deadline = timeout if isinstance(timeout, Deadline) else Deadline(timeout)
        try:
            # In older builds /metrics wakes a sleeping server, and /props never does.
            if dig(self.get("/props", deadline).json, "is_sleeping", default=False):
                return Activity(asleep=True, requests=0, decoded=0)
            counters = self.counters(deadline)
            processing, deferred, decoded = (
                int(float(counters[name])) for name in ("requests_processing", "requests_deferred", "n_decode_total")
            )
            activity = Activity(asleep=False, requests=processing + deferred, decoded=decoded)
            if "prompt_tokens_cached_total" in counters:
                activity["read_tokens"] = int(float(counters["prompt_tokens_total"]))
                activity["cached_tokens"] = int(float(counters["prompt_tokens_cached_total"]))
        except (ProbeError, KeyError, ValueError, OverflowError):
            return None
        return activity


class Call:
    """One request, made in a thread: a socket's timeout bounds neither a name look-up nor a very slow reply."""

    def __init__(
        self,
        url: str,
        connection: http.client.HTTPConnection,
        target: str,
        headers: dict[str, bytes],
        body: Mapping[str, object] | None,
        deadline: Deadline,
    ) -> None:
        self.done = threading.Event()
        self._url = url
        self._deadline = deadline
        self._connection = connection
        self._socket: socket.socket | None = None  # kept, as the connection hands it over to the response
        self._outcome: Reply | Exception = TimeoutError()
        threading.Thread(target=self._run, args=(target, headers, body), daemon=True).start()

    def reply(self) -> Reply:
        self._deadline.wait(self.done)
        if isinstance(self._outcome, Reply):
            return self._outcome
        error = self._explain(self._outcome)
        if error.kind == "disconnected":
            self._deadline.pause()  # a crash closes the socket a moment before `alive` can see it
        raise error

    def close(self) -> None:
        """Disconnect, which also makes the server drop the request."""
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _run(self, target: str, headers: dict[str, bytes], body: Mapping[str, object] | None) -> None:
        try:
            with contextlib.closing(self._connection) as connection:
                connection.connect()
                self._socket = connection.sock
                connection.request("POST" if body else "GET", target, json.dumps(body) if body else None, headers)
                with connection.getresponse() as response:
                    streamed = body and body.get("stream") and response.status == 200
                    self._outcome = _read_stream(response) if streamed else _read(response)
        except Exception as error:  # the waiting thread reports it
            self._outcome = error
        self.done.set()

    def _explain(self, error: Exception) -> ProbeError:
        url = self._url
        if isinstance(error, ssl.SSLCertVerificationError):
            fix = "Name its authority in ca_path, or set validate_certs to false."
            return ProbeError("tls", f"The certificate of {url} is not trusted ({error.verify_message}). {fix}")
        if isinstance(error, ssl.SSLError) and not self._socket:
            return ProbeError("tls", f"TLS failed at {url} ({error.reason}). If it serves plain HTTP, use http://.")
        if isinstance(error, ConnectionRefusedError):
            return ProbeError("refused", f"Nothing listens at {url}. Check the port, and that the server is started.")
        if isinstance(error, (TimeoutError, socket.timeout)):
            silent = f"{url} gave no answer within {self._deadline.seconds:.0f} s."
            if self._socket:
                return ProbeError("hung", f"{silent} Restart it.")
            if self._connection.sock:  # a plain llama-server reads a TLS handshake as an unfinished line
                return ProbeError("hung", f"{silent} If it serves plain HTTP, use http://. Otherwise restart it.")
            return ProbeError("unreachable", f"Cannot connect to {url} in time. Check the name and the firewall.")
        if isinstance(error, (ConnectionError, ssl.SSLError, http.client.IncompleteRead)):
            fix = "If it serves TLS, use https://. Otherwise its log says whether it crashed."
            return ProbeError("disconnected", f"{url} closed the connection without a full answer. {fix}")
        if isinstance(error, OSError):
            return ProbeError("unreachable", f"Cannot reach {url} ({error.strerror}). Check the name and the network.")
        what = f"more than {human_size(MAX_RESPONSE)}" if isinstance(error, OverflowError) else "no HTTP"
        return ProbeError("not_llama_server", f"{url} is not a llama-server: it sent {what}. Check the port.")


def _read(response: http.client.HTTPResponse) -> Reply:
    if response.getheader("Content-Type", "").startswith("text/event-stream"):  # never ends: take the first event
        data = response.readline(MAX_RESPONSE).partition(b"data:")[2]
    else:
        data = response.read(MAX_RESPONSE + 1)
        if len(data) > MAX_RESPONSE:
            raise OverflowError
        if response.length:
            raise http.client.IncompleteRead(data)
    return Reply(response.status, data.decode(errors="replace"))


def _read_stream(response: http.client.HTTPResponse) -> Reply:
    last, first_event = b"", 0.0
    while line := response.readline(MAX_RESPONSE):
        if line.startswith(b"data:"):
            last, first_event = line.partition(b":")[2], first_event or time.monotonic()
    return Reply(response.status, last.decode(errors="replace"), first_event)


def _parse_url(url: str) -> SplitResult:
    """Reduce a URL, as people type it, to the server's root, with its port spelt out."""
    scheme, _separator, rest = url.strip().rpartition("://")
    if re.fullmatch(r"[0-9a-fA-F]*(:[0-9a-fA-F]*){2,7}", rest):
        rest = f"[{rest}]"
    try:
        parts = urlsplit(f"{scheme or 'http'}://{rest}")
        usual_port = {"http": 80, "https": 443}[parts.scheme]
        port = parts.port or (usual_port if scheme else DEFAULT_PORT)
        host = (parts.hostname or "").encode("idna").decode()
        if not host or "@" in rest or not re.fullmatch(r"[!-~]+", host + parts.path):
            raise ValueError
    except (KeyError, ValueError):
        # The URL is not quoted, as it may hold a password.
        message = "The URL must look like http://host:8080, with no user or password: a key goes in api_key."
        raise ProbeError("invalid", message) from None
    root = re.sub(r"(/v1)?(/health|/models|/chat/completions)?$", "", parts.path.rstrip("/"))
    return SplitResult(parts.scheme, f"{host_in_url(host)}:{port}", root, "", "")


def _tls_context(validate_certs: bool, ca_path: str | None) -> ssl.SSLContext:
    if not validate_certs:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    try:
        if ca_path and Path(ca_path).is_dir():
            return ssl.create_default_context(capath=ca_path)
        return ssl.create_default_context(cafile=ca_path)
    except OSError as error:
        raise ProbeError("tls", f"ca_path {ca_path} holds no PEM certificate ({error.strerror}).") from None
