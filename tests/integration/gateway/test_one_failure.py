"""One failure stays one failure."""

import contextlib
import http.client
import json
import resource
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway import files as table
from lab.common import LabError, wait_until
from lab.fleet import KEY
from lab.gateway import answer_of, ask, route

MIB = 2**20
HOLD = {"model": "tiny", "hold": True}
ENDLESS = {"prompt": "a b c", "n_predict": -1, "ignore_eos": True}


def nested(depth):
    """A request with a schema, whose JSON is that deep."""
    schema = '{"type":"array","items":' * (depth - 2) + '{"type":"string"}' + "}" * (depth - 2)
    return f'{{"prompt":"a","n_predict":1,"json_schema":{schema}}}'.encode()


@pytest.fixture
def sees_clients_leave(request, gateway):
    if gateway.system == "debian-11":
        reason = "HAProxy 2.2.9 does not read from a client that waits, despite `option abortonclose`"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=LabError, strict=True))


def fill(gateway, count, body=HOLD):
    """One after another, so that their order is known."""
    admitted = "(?:slots_in_use|queue_length)"
    connections, expected = [], gateway.metric(admitted)
    for number in range(count):
        connections.append(gateway.begin(body | {"id": number}))
        expected += 1
        gateway.wait_for(admitted, expected)
    return connections


@contextlib.contextmanager
def unfinished_uploads(gateway, count, sent):
    head = (
        f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nAuthorization: {KEY}\r\nContent-Length: {15 * MIB}\r\n\r\n"
    )
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), timeout=0.3))
            with contextlib.suppress(TimeoutError, ConnectionError):
                connection.sendall(head.encode() + b'{"model":"tiny","padding":"' + b"A" * sent)
        yield


def test_the_queue_is_served_in_order_and_past_its_length_the_answer_is_prompt(puppet, gateway, monkeypatch):
    monkeypatch.setattr(table, "QUEUE_LENGTH", 4)
    server, other = puppet(), puppet("other")
    gateway.load(route(server.port, slots=1), route(other.port, "other"))
    waiting = fill(gateway, 5)
    refused = gateway.post(HOLD)
    assert (refused.status, refused.headers["Retry-After"], "Too many" in refused.text) == (503, "10", True)
    assert gateway.post({"model": "other"}).status == gateway.ask("GET", "/health").status == 200
    assert gateway.post({"model": "tiny", "id": "quick"}, "/tokenize").status == 200
    server.release.set()
    assert [answer_of(each).status for each in waiting] == [200] * 5
    assert server.seen == [0, "quick", 1, 2, 3, 4]


def test_past_the_waiting_time_the_answer_says_when_to_return(puppet, gateway, monkeypatch):
    monkeypatch.setattr(table, "QUEUE_SECONDS", 1)
    with contextlib.closing(fill(gateway.load(route(puppet().port, slots=1)), 1)[0]):
        answer = gateway.post(HOLD)
    assert (answer.status, answer.headers["Retry-After"], "within 1 s" in answer.text) == (503, "30", True)


def test_the_queue_ends_with_the_last_server(node, gateway):
    server = node("tiny", "--context-shift")
    gateway.load(route(server.port))
    connections = fill(gateway, 8, ENDLESS | {"messages": [{"role": "user", "content": "a"}]})
    server.process.kill()
    assert [answer_of(each).status for each in connections] == [502] * 2 + [503] * 6


@pytest.mark.parametrize("stream", [False, True])
def test_a_queued_request_is_not_lost_in_the_port_of_a_dying_server(puppet, gateway, stream):
    dying, twin = puppet(), puppet()
    gateway.load(route(dying.port, slots=1), route(twin.port, slots=1))
    with contextlib.ExitStack() as stack:
        for begun in fill(gateway, 2, HOLD | {"stream": stream}):
            stack.enter_context(contextlib.closing(begun))
        queued = fill(gateway, 2)
        wait_until(lambda: dying.seen and twin.seen, "both servers to begin", 20)
        dying.crash()
        twin.release.set()
        assert [answer_of(each).json.get("port") for each in queued] == [twin.port] * 2


@pytest.mark.usefixtures("sees_clients_leave")
def test_a_client_that_leaves_frees_its_place_its_slot_and_the_server(puppet, gateway):
    server = puppet()
    gateway.load(route(server.port, slots=1, keys={"team": KEY}), limits={"team": {"concurrent": 2}})
    served, queued = fill(gateway, 2)
    queued.close()
    gateway.wait_for("queue_length", 0)
    served.close()
    gateway.wait_for("requests_total", 2, status=499)
    wait_until(lambda: server.abandoned == server.seen, "the server to see its clients go", 20)
    assert gateway.post({}).status == 200


def test_requests_whose_clients_have_left_hold_nothing_once_their_turn_is_over(puppet, gateway):
    server = puppet()
    gateway.load(route(server.port, slots=1, keys={"team": KEY}), limits={"team": {"concurrent": 2}})
    for connection in fill(gateway, 2):
        connection.close()
    server.release.set()
    gateway.wait_for("(?:slots_in_use|queue_length)", 0)
    server.release.clear()
    later = fill(gateway, 2)
    server.release.set()
    assert [answer_of(each).status for each in later] == [200, 200]


def test_the_queue_goes_to_new_routes_also_in_a_router_that_has_been_replaced(puppet, gateway):
    old, new = puppet(), puppet()
    gateway.load(route(old.port, slots=1))
    served, *queued = fill(gateway, 4)
    new.release.set()
    gateway.start_router()
    gateway.load(route(new.port))
    assert [answer_of(each).json["port"] for each in queued] == [new.port] * 3
    old.release.set()
    assert answer_of(served).json["port"] == old.port
    assert gateway.routers[0].wait(20) == 0
    assert sum(row.requests for row in gateway.usage) == 4


@pytest.mark.parametrize("size", [0, MIB // 2, 4 * MIB])
def test_a_request_that_no_server_has_begun_is_sent_to_the_next(puppet, gateway, size):
    servers = [puppet() for _ in range(3)]
    gateway.load(*(route(each.port) for each in servers))
    for gone in servers[:2]:
        gone.stop_listening()
    assert [gateway.post({"padding": "A" * size}).json.get("port") for _ in range(4)] == [servers[2].port] * 4


def test_json_that_is_nested_too_deeply_reaches_no_server(puppet, gateway):
    server = puppet()
    gateway.load(route(server.port))
    for depth in (table.MAX_NESTING + 1, 50_000):
        assert "1000 levels" in gateway.post(nested(depth)).json["error"]["message"]
    assert server.seen == []


def test_a_request_whose_server_dies_reaches_no_other(node, puppet, gateway):
    dying, twin = node("tiny", "--context-shift"), puppet()
    twin.signed = False
    gateway.load(route(dying.port), route(twin.port), up=1)
    gateway.wait_for("server_up", 1)
    asked = gateway.begin(ENDLESS, "/completion")
    wait_until(lambda: any(slot["is_processing"] for slot in ask(dying.port, "GET", "/slots").json), "the request", 20)
    twin.signed = True
    gateway.wait_for("server_up", 2)
    dying.process.kill()
    assert (answer_of(asked).status, twin.seen) == (502, [])


@pytest.mark.slow
@pytest.mark.parametrize("build", ["old"])  # the current one refuses such a schema by itself
def test_a_request_that_would_crash_a_server_is_refused(node, gateway):
    server = node()
    gateway.load(route(server.port))
    assert gateway.post(nested(table.MAX_NESTING), "/completion").status == 200
    assert (gateway.post(nested(50_000), "/completion").status, server.alive()) == (400, True)
    with pytest.raises(ConnectionError):
        ask(server.port, "POST", "/completion", nested(50_000))
    wait_until(lambda: not server.alive(), "the crash", 20)


def test_a_stream_that_is_cut_never_seems_whole(node, gateway):
    server = node("tiny", "--context-shift")
    with contextlib.closing(gateway.load(route(server.port)).begin(ENDLESS | {"stream": True}, "/completion")) as asked:
        reply = asked.getresponse()
        reply.readline()
        server.process.kill()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


def test_a_server_that_fails_fast_is_left_out(puppet, gateway):
    good, bad = puppet(), puppet()
    bad.failing = True
    gateway.load(route(good.port), route(bad.port))
    statuses = [gateway.post({"id": number}).status for number in range(60)]
    assert (statuses.count(500), gateway.metric("server_up")) == (3, 1)


@pytest.mark.slow
def test_it_is_tried_again_later(puppet, gateway):
    good, bad = puppet(), puppet()
    bad.failing = True
    gateway.load(route(good.port), route(bad.port))
    assert [gateway.post({}).status for _ in range(10)].count(500) == 3
    bad.failing = False
    wait_until(lambda: gateway.post({}).json["port"] == bad.port, "the server to be tried again", 60)


def test_a_clients_own_bad_requests_leave_out_no_server(puppet, gateway):
    servers = [puppet(), puppet()]
    gateway.load(*(route(each.port) for each in servers))
    assert {gateway.post({"bad": True}).status for _ in range(20)} == {500}
    assert {gateway.post({}).json["port"] for _ in range(2)} == {each.port for each in servers}


@pytest.mark.slow
@pytest.mark.parametrize("reloaded", [False, True])
def test_a_frozen_server_lets_its_client_go_and_a_slow_or_draining_one_does_not(node, puppet, gateway, reloaded):
    frozen, slow = node("frozen", "--context-shift"), puppet()
    routes = [route(frozen.port, "frozen"), route(slow.port)]
    (patient,) = fill(gateway.load(*routes), 1)
    # The client's own limit is far below the watchdog's five minutes.
    held = gateway.begin(ENDLESS | {"model": "frozen"}, "/completion", timeout=60)
    gateway.wait_for("slots_in_use", 2)
    if reloaded:
        gateway.start_router()
    slow.signed = False
    frozen.process.send_signal(signal.SIGSTOP)
    started = time.monotonic()
    assert answer_of(held).status == 502
    print(f"answered after {time.monotonic() - started:.0f} s")
    time.sleep(5)
    slow.release.set()
    assert answer_of(patient).status == 200


def test_idle_connections_cost_the_others_nothing(puppet, gateway):
    gateway.load(route(puppet().port))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:
        for number in range(3000):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), timeout=10))
            connection.sendall(b"POST / HT" if number % 2 else b"")
        assert gateway.post({}).status == gateway.ask("GET", "/health").status == 200


@pytest.mark.parametrize(("count", "sent"), [(100, 1000), (40, 600_000), (8, 14 * MIB)])
def test_slow_uploads_for_one_model_hold_up_no_other(puppet, gateway, count, sent):
    gateway.load(route(puppet().port), route(puppet("other").port, "other"))
    with unfinished_uploads(gateway, count, sent):
        for size in (10, 10 * MIB):
            assert gateway.post({"padding": "A" * size, "model": "other"}).status == 200


def test_large_requests_for_one_model_leave_room_for_another(puppet, gateway):
    server = puppet()
    gateway.load(route(server.port, slots=1), route(puppet("other").port, "other"))
    large = HOLD | {"padding": "A" * 15 * MIB}
    waiting = fill(gateway, 4, large)
    assert gateway.post({"padding": "A" * 10 * MIB, "model": "other"}).status == 200
    server.release.set()
    answers = list(map(answer_of, waiting))
    assert (answers[0].json["size"], answers[1].status) == (len(json.dumps(large | {"id": 0})), 200)
    assert [(each.status, each.headers["Retry-After"]) for each in answers].count((503, "10")) == 1


@pytest.mark.parametrize("model_first", [True, False])
def test_a_large_request_for_an_idle_model_passes_those_for_busy_ones(puppet, gateway, monkeypatch, model_first):
    monkeypatch.setattr(table, "LARGE_QUEUE_LENGTH", 2)
    gateway.load(*(route(puppet(name).port, name, slots=1) for name in "abcd"))
    monkeypatch.setattr(table.memory, "MAX_BODY", MIB)
    large = {"padding": "A" * (MIB - 1000)}
    held = [each for name in "abc" for more in ({}, large) for each in fill(gateway, 1, HOLD | {"model": name} | more)]
    held += [gateway.begin(HOLD | {"model": "a"} | large) for _ in range(3)]
    assert gateway.post({"model": "d"} | large if model_first else large | {"model": "d"}).status == 200


@pytest.mark.usefixtures("sees_clients_leave")
def test_large_requests_whose_clients_have_left_do_not_pile_up(puppet, gateway):
    server = puppet()
    (served,) = fill(gateway.load(route(server.port, slots=1)), 1)
    for number in range(1, 6):
        fill(gateway, 1, HOLD | {"padding": "A" * 3 * MIB})[0].close()
        gateway.wait_for("requests_total", number, status=499)
        gateway.wait_for("queue_length", 0)
    server.release.set()
    assert (answer_of(served).status, gateway.post({"id": "last"}).status, server.seen) == (200, 200, [0, "last"])


def test_a_drained_external_server_gets_nothing_even_when_its_twin_is_gone(puppet, gateway):
    drained, twin = puppet(), puppet()
    gateway.load(route(drained.port, external=True, state="drained"), route(twin.port, external=True))
    twin.stop_listening()
    assert (gateway.post({}).status, drained.seen, gateway.ask("GET", "/health").status) == (503, [], 503)


def test_more_large_requests_than_fit_in_memory_take_turns(puppet, gateway):
    gateway.load(route(puppet().port))
    body = json.dumps({"padding": "A" * 15 * MIB}).encode()
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda _: gateway.post(body).json.get("size"), range(16))) == [len(body)] * 16


def test_a_body_past_the_limit_is_refused_although_it_does_not_tell_its_size(puppet, gateway):
    gateway.load(route(puppet().port))
    assert gateway.post(iter([b'{"a":"', *[b"A" * MIB] * 17])).status == 413


def test_a_queue_that_fills_the_memory_loses_its_newest_to_another_model(puppet, gateway, monkeypatch):
    monkeypatch.setattr(table.memory, "SMALL_MEMORY", 5000)
    server = puppet()
    gateway.load(route(server.port, slots=1), route(puppet("other").port, "other"))
    waiting = [*fill(gateway, 1), *fill(gateway, 2, HOLD | {"padding": "A" * 2000})]
    assert gateway.post({"model": "other", "padding": "A" * 2000}).status == 200
    server.release.set()
    assert [answer_of(each).status for each in waiting] == [200, 200, 503]
