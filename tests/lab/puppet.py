"""A server behind a gateway that holds or fails its requests on command, which a real one cannot be made to."""

import contextlib
import json
import select
import socket
import socketserver
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from lab.fleet import KEY

LONGEST_HOLD = 120
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


class Puppet(socketserver.ThreadingTCPServer):
    """It answers with its port and the body's size. A body with `hold` waits for `release`, and `bad` gets a 500."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, model="tiny", keys=(KEY,), tls=None, address="127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, 0), _Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.model, self.keys, self.port = model, keys, self.server_address[1]
        self.signed, self.failing, self.release = True, False, threading.Event()
        self.seen, self.abandoned = [], []  # the `id` of each body
        self.keys_seen, self.crashed = set(), False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.release.set()
        self.stop_listening()

    def stop_listening(self):
        self.shutdown()
        self.server_close()

    def crash(self):
        """In the order of a process that is killed, but slowly: its connections close before its port."""
        self.shutdown()
        self.crashed = True
        time.sleep(0.5)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def log_message(self, *_):
        pass

    @property
    def _key(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def do_GET(self):
        self.server.keys_seen.add(self._key)
        if self.path not in ("/", "/health") and self._key not in self.server.keys:
            return self._reply(401, {"error": {"message": "Invalid API Key"}})
        return self._reply(200, sign(self.server.model) if self.server.signed else "")

    def do_POST(self):
        server, raw = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.keys_seen.add(self._key)
        if self._key not in server.keys:
            return self._reply(401, {"error": {"message": "Invalid API Key"}})
        body = json.loads(raw) if raw.startswith(b"{") else {}
        server.seen.append(body.get("id"))
        deadline, closing = time.monotonic() + LONGEST_HOLD, select.poll()
        closing.register(self.connection, select.POLLIN)
        if body.get("stream"):
            self.wfile.write(STREAM_HEAD)
        while body.get("hold") and not server.release.wait(0.05) and time.monotonic() < deadline:
            if server.crashed:
                return self.connection.shutdown(socket.SHUT_RDWR)
            if closing.poll(0):
                return server.abandoned.append(body.get("id"))
        if body.get("stream"):
            return self.wfile.write(b"0\r\n\r\n")
        status = 500 if server.failing or body.get("bad") else 200
        return self._reply(status, {"port": server.port, "model": server.model, "size": len(raw)})

    def _reply(self, status, document):
        text = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)
