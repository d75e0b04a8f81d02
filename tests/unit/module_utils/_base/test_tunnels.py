"""Requests through proxies on loopback. Each proxy answers as the far host itself, so nothing goes further."""

import base64
import contextlib
import socketserver
import ssl
import threading

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import http
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError, OutOfReachError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._engines.checkout import check_out
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.hub import Hub
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.certificate import new_identity
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.download import fetch

FILE = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nfile"
LOGIN = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:s3cr@t")


def answering(*replies):
    """A proxy that gives these replies, each to one message."""

    def talk(connection, heard):
        for reply in replies:
            heard.append(connection.recv(4096))
            connection.sendall(reply)

    return talk


def status(code, header=""):
    return answering(f"HTTP/1.1 {code} No\r\n{header}Content-Length: 0\r\n\r\n".encode())


@pytest.fixture
def proxy(monkeypatch):
    """Starts one, and returns the list of what it hears."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    def start(talk, scheme="http"):
        heard = []
        server = stack.enter_context(socketserver.TCPServer(("127.0.0.1", 0), lambda peer, *_: talk(peer, heard)))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        monkeypatch.setenv("all_proxy", f"{scheme}://me:s3cr%40t@127.0.0.1:{server.server_address[1]}")
        return heard

    with contextlib.ExitStack() as stack:
        yield start


def body(url):
    with contextlib.closing(http.get(url)) as response:
        return response.read(100)


def test_a_plain_request_is_relayed_with_the_proxys_login(proxy):
    heard = proxy(answering(FILE))
    assert body("http://127.0.0.1:1/a b?c") == b"file"
    assert heard[0].startswith(b"GET http://127.0.0.1:1/a%20b?c HTTP/1.1\r\nHost: 127.0.0.1:1\r\n")
    assert LOGIN in heard[0]


def test_tls_goes_through_a_tunnel_and_the_login_does_not(proxy, tmp_path, monkeypatch):
    identity, context = new_identity(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "pair").write_text(identity.certificate + identity.key)
    context.load_cert_chain(tmp_path / "pair")

    def talk(connection, heard):
        answering(b"HTTP/1.1 200 Connection established\r\n\r\n")(connection, heard)
        with contextlib.suppress(OSError), context.wrap_socket(connection, server_side=True) as inside:
            answering(FILE)(inside, heard)

    heard = proxy(talk)
    with pytest.raises(FleetError, match=r"certificate of \[::1\]:1 is not trusted"):
        body("https://[::1]:1/a")
    monkeypatch.setattr(ssl, "_create_default_https_context", lambda: http._trusting_only(identity.certificate))
    assert body("https://[::1]:1/a") == b"file"
    assert heard[1].startswith(b"CONNECT [::1]:1 HTTP/1.1\r\n")
    assert heard[2].startswith(b"GET /a HTTP/1.1\r\nHost: [::1]:1\r\n")
    assert (LOGIN in heard[1], LOGIN in heard[2]) == (True, False)


@pytest.mark.parametrize(
    ("scheme", "host", "asked"),
    [("socks5h", "localhost", b"\x03\x09localhost"), ("socks5", "127.0.0.2", b"\x01\x7f\x00\x00\x02")],
)
def test_socks(proxy, scheme, host, asked):
    heard = proxy(answering(b"\x05\x02", b"\x01\x00", b"\x05\x00\x00\x01" + bytes(6), FILE), scheme)
    assert body(f"http://{host}:258/a") == b"file"
    assert heard[:3] == [b"\x05\x02\x00\x02", b"\x01\x02me\x06s3cr@t", b"\x05\x01\x00" + asked + b"\x01\x02"]
    assert heard[3].startswith(b"GET /a HTTP/1.1")
    assert LOGIN not in heard[3]


@pytest.mark.parametrize(
    ("url", "scheme", "talk", "reason"),
    [
        ("https", "http", status(403), "HTTP 403"),
        ("https", "http", status(407), "valid user and password"),
        ("http", "http", status(407), "valid user and password"),
        ("http", "http", status(503, "X-Squid-Error: ERR_DNS_FAIL 0\r\n"), "HTTP 503"),
        ("http", "socks5h", answering(b"\x05\x02", b"\x01\x01"), "valid user and password"),
        ("http", "socks5h", answering(b"\x05\x00", b"\x05\x02\x00\x01" + bytes(6)), "its rules forbid it"),
        ("http", "socks5h", status(400), "does not speak SOCKS"),
    ],
)
def test_a_refusal_is_the_proxys_and_the_controller_may_try(proxy, url, scheme, talk, reason):
    proxy(talk, scheme)
    with pytest.raises(OutOfReachError, match=rf"refused by the proxy 127.0.0.1:\d+ in all_proxy .*{reason}") as caught:
        body(f"{url}://127.0.0.1:1/a?key=s3cr")
    assert "s3cr" not in str(caught.value)


@pytest.mark.parametrize("code", [401, 403, 404])
def test_an_answer_that_may_be_the_proxys_says_so(proxy, tmp_path, monkeypatch, code):
    monkeypatch.setattr(http.time, "sleep", lambda _seconds: None)
    proxy(status(code))
    doubt = rf"HTTP {code}.*came through the proxy 127.0.0.1:\d+ in all_proxy.*no_proxy"
    with pytest.raises(FleetError, match=doubt):
        fetch("http://127.0.0.1:1/m.gguf", tmp_path / "m", size=None, sha256=None, token=None, progress=print)
    with pytest.raises(FleetError, match=doubt):
        Hub("http://127.0.0.1:1", None).commit("org/model", "main")


def test_the_hubs_own_answer_is_not_doubted(proxy):
    proxy(status(403, "X-Error-Code: GatedRepo\r\n"))
    with pytest.raises(FleetError, match="gated or private") as caught:
        Hub("http://127.0.0.1:1", None).commit("org/model", "main")
    assert "proxy" not in str(caught.value)


def test_git_takes_the_same_way(proxy, tmp_path, monkeypatch):
    heard = proxy(status(403))
    with pytest.raises(OutOfReachError, match="The proxy refuses") as caught:
        check_out("https://127.0.0.1:1/llama.cpp.git", "v1.0.0", tmp_path / "refused")
    assert "s3cr" not in str(caught.value)
    heard.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.0/8:1")
    with pytest.raises(OutOfReachError, match="Cannot fetch"):
        check_out("https://127.0.0.1:1/llama.cpp.git", "v1.0.0", tmp_path / "direct")
    assert heard == []
