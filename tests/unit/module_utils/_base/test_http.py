import base64
import socket
from contextlib import closing

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import http
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.urls import origin_of
from unit.module_utils.model_fakes import FileServer, Reply, dead_url, running


@pytest.fixture
def server():
    with running(FileServer()) as made:
        yield made


@pytest.fixture
def other():
    with running(FileServer()) as made:
        yield made


def body(url, token=None, **options):
    with closing(http.get(url, token, **options)) as response:
        return response.read(1000)


def redirect(location):
    return Reply(302, headers={"Location": location})


@pytest.mark.parametrize(
    ("login", "token", "sent"),
    [
        ("", "hf_secret\n", "Bearer hf_secret"),
        ("me:p%40ss@", None, "Basic " + base64.b64encode(b"me:p@ss").decode()),
    ],
)
def test_credentials_follow_a_redirect_within_their_origin_only(server, other, login, token, sent):
    server.replies = {"/a": redirect("/b"), "/b": redirect(other.put("/c d", b"content"))}
    assert body(server.url.replace("//", "//" + login) + "/a", token, headers={"Range": "bytes=3-"}) == b"tent"
    assert server.sent("Authorization") == [sent, sent]
    assert other.sent("Authorization") == [None]


def test_another_name_for_the_host_is_another_origin(server):
    server.replies["/a"] = redirect(server.put("/b", b"x").replace("127.0.0.1", "localhost"))
    assert body(server.url + "/a", "token") == b"x"
    assert server.sent("Authorization") == ["Bearer token", None]


def test_another_scheme_is_another_origin():
    assert origin_of("https://host/a") == origin_of("https://HOST:443/b")
    assert origin_of("https://host/a") != origin_of("http://host:443/a")


def test_redirects_are_bounded(server):
    server.replies["/a"] = redirect("/a")
    with pytest.raises(FleetError, match="redirects more than"):
        body(server.url + "/a")
    assert len(server.requests) == http.MAX_REDIRECTS + 1


def test_only_http_is_fetched(server, tmp_path):
    local = tmp_path / "file"
    local.write_text("private")
    server.replies["/a"] = redirect(local.as_uri())
    with pytest.raises(FleetError, match="not an http"):
        body(server.url + "/a")
    with pytest.raises(FleetError, match="Only http"):
        body(local.as_uri())


def test_proxy_variables_are_honoured(server, other, monkeypatch):
    url = server.put("/a", b"direct")
    other.put("/a", b"by proxy")
    with monkeypatch.context() as patch:
        patch.setenv("http_proxy", other.url)
        patch.setenv("no_proxy", "")
        assert body(url) == b"by proxy"
        patch.setenv("no_proxy", "127.0.0.1")
        assert body(url) == b"direct"


def test_a_dead_proxy_is_named_without_its_password(server, monkeypatch):
    with dead_url() as proxy, monkeypatch.context() as patch:
        patch.setenv("http_proxy", proxy.replace("//", "//me:secret@"))
        patch.setenv("no_proxy", "")
        with pytest.raises(http.UnreachableError, match="through the proxy") as caught:
            body(server.url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("listening", "reason"), [(False, "refused"), (True, "timed out")])
def test_a_silent_host_is_unreachable(listening, reason):
    with dead_url(listening) as url, pytest.raises(http.UnreachableError, match=reason):
        body(url, timeout=0.1)


def test_few_addresses_are_tried_and_both_families(monkeypatch):
    found = [(socket.AF_INET6, 0, 0, "", (f"six-{n}", 1)) for n in range(8)] + [(socket.AF_INET, 0, 0, "", ("four", 1))]
    tried = []

    def time_out(address, _timeout):
        tried.append(address[0])
        raise TimeoutError

    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    monkeypatch.setattr(socket, "create_connection", time_out)
    with pytest.raises(TimeoutError):
        http._connect(("host", 1), 1)
    assert tried == ["six-0", "four", "six-1"]


@pytest.mark.parametrize(
    ("status", "error"), [(404, http.RefusedError), (429, http.TransientError), (503, http.TransientError)]
)
def test_failures_are_sorted_and_hold_no_secret(server, status, error):
    server.replies["/a"] = Reply(status)
    with pytest.raises(error, match=f"{server.url}/a answered HTTP {status}") as caught:
        body(server.url.replace("//", "//me:secret@") + "/a?key=secret")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (429, {"RateLimit": '"api";r=0;t=55'}, 56),
        (429, {"ratelimit": '"resolvers"; t=0; r=0'}, 1),
        (429, {"RateLimit": '"day";r=7;t=9000, "api";r=0;t=20', "Retry-After": "3"}, 21),
        (429, {"RateLimit": '"api";r=7;t=200', "Retry-After": "3"}, 3),
        (429, {"RateLimit": '"api";r=0;t=soon'}, 0),
        (503, {"RateLimit": '"api";r=0;t=55'}, 0),
    ],
)
def test_the_wait_that_a_server_asks_for(server, status, headers, wait):
    server.replies["/a"] = Reply(status, headers=headers)
    with pytest.raises(http.TransientError) as caught:
        body(f"{server.url}/a")
    assert caught.value.retry_after == wait


def test_a_look_up_waits_for_a_rate_limit_that_is_about_to_end(server, monkeypatch):
    waits, url = [], server.put("/a", b"data")
    monkeypatch.setattr(http.time, "sleep", waits.append)
    server.faults = [{"status": 429, "headers": {"RateLimit": '"api";r=0;t=3'}}]
    assert http.retried(lambda: body(url)) == b"data"
    assert waits == [4]


def test_a_malformed_token_is_refused_without_being_shown(server):
    with pytest.raises(FleetError, match="llama_hf_token") as caught:
        body(server.url, "secret\nmore")
    assert "secret" not in str(caught.value)
