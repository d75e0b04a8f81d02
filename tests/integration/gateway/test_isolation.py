"""One key cannot harm another, or learn of its requests."""

import contextlib
import gzip
import http.client
import json
import re

import pytest

from lab.common import wait_until
from lab.fleet import KEY
from lab.gateway import MONITORING_KEY, answer_of, ask, route

ALICE, BOB = "alices-key", "bobs-key"
KEYS = {"": KEY, "alice": ALICE, "bob": BOB}
ENDLESS = {"prompt": "a b c", "n_predict": -1, "ignore_eos": True, "stream": True}
TELLING = r'"(cached_tokens|tokens_cached|cache_n|cache_read_input_tokens|prompt_ms|id_slot|timings/\w+)":([\d.]+)'


def busy_slots(server):
    return sum(slot["is_processing"] for slot in ask(server.port, "GET", "/slots").json)


def test_a_revocation_ends_that_keys_requests_and_no_others(puppet, gateway):
    server = puppet()
    gateway.load(route(server.port, slots=3, keys=KEYS))
    streaming = gateway.begin({"hold": True, "stream": True}, key=BOB).getresponse()
    running = [gateway.begin({"hold": True}, key=key) for key in (BOB, ALICE)]
    gateway.wait_for("slots_in_use", 3)
    queued = gateway.begin({"id": "queued"}, key=BOB)
    gateway.wait_for("queue_length", 1)
    gateway.load(route(server.port, slots=3, keys={"alice": ALICE}))
    assert [answer_of(running[0]).status, answer_of(queued).status, gateway.post({}, key=BOB).status] == [401] * 3
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        streaming.read()
    wait_until(lambda: len(server.abandoned) == 2, "the server to stop working for that key", 20)
    server.release.set()
    assert answer_of(running[1]).status == 200
    assert sum(row.errors for row in gateway.usage if row.key == "bob") == 3


def test_limits_and_counts_outlast_a_change_of_routes(puppet, gateway):
    server, limits = puppet(), {"bob": {"per_minute": 1}}
    gateway.load(route(server.port, keys=KEYS), limits=limits)
    assert gateway.post({}, key=BOB).status == 200
    gateway.load(route(server.port, keys=KEYS), route(puppet().port, keys=KEYS), limits=limits)
    assert (gateway.post({}, key=BOB).status, gateway.metric("requests_total", status=200)) == (429, 1)


def test_waiting_keys_take_turns_and_a_full_queue_costs_the_longest_line(puppet, gateway, monkeypatch):
    monkeypatch.setattr("lab.gateway.gateway_files.QUEUE_LENGTH", 5)
    server, connections = puppet(), {}
    gateway.load(route(server.port, slots=1, keys=KEYS))
    for count, name in enumerate(["b0", "b1", "b2", "b3", "b4", "a0"], 1):
        connections[name] = gateway.begin({"id": name, "hold": True}, key=BOB if name[0] == "b" else ALICE)
        gateway.wait_for("(?:slots_in_use|queue_length)", count)
    connections["a1"] = gateway.begin({"id": "a1"}, key=ALICE)
    assert answer_of(connections.pop("b4")).status == 503
    server.release.set()
    assert {answer_of(connection).status for connection in connections.values()} == {200}
    assert server.seen == ["b0", "a0", "b1", "a1", "b2", "b3"]
    assert [row.waited_seconds > 0 for row in gateway.usage] == [True, True]


def test_no_key_changes_a_server_and_only_the_administrator_sees_all(node, gateway):
    server = node("tiny", "--metrics", "--props")
    gateway.load(route(server.port, keys=KEYS))
    for key in (BOB, KEY):
        for path in ("/lora-adapters", "/props", "/slots/0?action=erase", "/tools", "/cors-proxy", "/%70rops"):
            assert gateway.post({}, path, key=key).status == 403, path
        for path in ("/models/unload", "//props", "/v1/../props", "/props/"):
            assert gateway.post({}, path, key=key).status == 404, path
    for path in ("/slots", "/metrics?model=tiny"):
        assert [gateway.ask("GET", path, key=key).status for key in (BOB, KEY)] == [403, 200]
    for key in (ALICE, BOB):
        gateway.post({"prompt": "a", "n_predict": 1}, "/completion", key=key)
    assert set(re.findall(r'key="(\w+)"', gateway.ask("GET", "/metrics", key=BOB).text)) == {"bob"}

    of_server = gateway.ask("GET", f"/metrics?node=node-{server.port}&instance=default", key=MONITORING_KEY)
    assert "llamacpp:requests_processing" in of_server.text
    for method, path in (("GET", "/v1/models"), ("GET", "/slots"), ("POST", "/completion")):
        assert gateway.ask(method, path, {}, key=MONITORING_KEY).status == 403


def test_a_stream_that_outlives_its_client_counts_and_is_its_keys_alone(node, gateway):
    server, named = node("tiny", "--context-shift"), {"X-Conversation-Id": "talk"}
    gateway.load(route(server.port, keys=KEYS), limits={"bob": {"concurrent": 1}})
    statuses = []
    for number in range(4):
        headers = {"X-Conversation-Id": f"talk {number}"} if number else named
        with contextlib.closing(gateway.begin(ENDLESS, "/completion", key=BOB, headers=headers)) as begun:
            statuses.append(begun.getresponse().status)
    assert (statuses, busy_slots(server), gateway.metric("slots_in_use")) == ([200, 429, 429, 429], 1, 1)

    question = {"conversation_ids": ["talk"]}
    assert gateway.ask("GET", "/v1/stream?conv_id=talk", key=ALICE).status == 404
    assert gateway.post(question, "/v1/streams/lookup", key=ALICE).json == []
    gateway.ask("DELETE", "/v1/stream?conv_id=talk", key=ALICE)
    assert gateway.post(question, "/v1/streams/lookup", key=BOB).json[0]["is_done"] is False
    gateway.ask("DELETE", "/v1/stream?conv_id=talk", key=BOB)
    wait_until(lambda: not busy_slots(server), "the server to stop", 20)
    assert [row.cancelled for row in gateway.usage if (row.key, row.model) == ("bob", "tiny")] == [1]


def test_a_request_for_several_answers_counts_as_several(puppet, gateway):
    gateway.load(route(puppet().port, slots=4, keys=KEYS), limits={"bob": {"concurrent": 2}})
    bodies = [{"n": 2}, {"prompt": [1, 2, 3]}, {"n": 3}, {"n_cmpl": 3}, {"prompt": ["a", "b"], "n": 2}]
    assert [gateway.post(body, key=BOB).status for body in bodies] == [200, 200, 429, 429, 429]


@pytest.mark.parametrize("stream", [False, True])
def test_no_answer_tells_how_much_of_a_prompt_was_cached(node, gateway, stream):
    gateway.load(route(node().port, keys=KEYS))
    text = "The door code is 7394. " * 3
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 2}
    curious = {"stream": stream, "verbose": True, "timings_per_token": True, "return_progress": True, "id_slot": 1}
    questions = [
        ("/completion", {"prompt": text, "n_predict": 2}),
        ("/completion", {"prompt": text, "n_predict": 2, "response_fields": ["timings/cache_n", "tokens_cached"]}),
        ("/v1/completions", {"prompt": text, "max_tokens": 2}),
        ("/v1/chat/completions", chat | {"stream_options": {"include_usage": True}}),
        ("/v1/messages", chat),
        ("/v1/responses", {"input": text, "max_output_tokens": 2}),
    ]
    for path, body in questions:
        gateway.post(body | curious, path)
        shown, hidden = (gateway.post(body | curious, path, key=key) for key in (KEY, BOB))
        assert (shown.status, hidden.status) == (200, 200), hidden.text
        assert any(float(value) > 20 for _name, value in re.findall(TELLING, shown.text)), path
        assert {float(value) for _name, value in re.findall(TELLING, hidden.text)} == {0}, path
        assert "prompt_progress" not in hidden.text
    totals = {row.key: row.prompt_tokens for row in gateway.usage}
    assert totals["unnamed"] == 2 * totals["bob"] > 0


@pytest.mark.parametrize("encoding", ["zstd", "br", "gzip, zstd"])
@pytest.mark.parametrize("models", [["one"], ["one", "two"]])
def test_an_unknown_compression_is_named_however_many_models_there_are(puppet, gateway, models, encoding):
    gateway.load(*(route(puppet(model).port, model) for model in models))
    answer = gateway.post(b"\x28\xb5\x2f\xfd", "/v1/responses", headers={"Content-Encoding": encoding})
    assert answer.status == 415
    assert "compressed only with gzip or deflate" in answer.json["error"]["message"]


def test_no_disguise_takes_a_body_past_the_guards(puppet, gateway):
    server = puppet()
    gateway.load(route(server.port))
    deep, packed = b"[" * 5000 + b"]" * 5000, {"Content-Encoding": "gzip"}
    refused = [
        gateway.post(deep, headers={"Content-Type": "multipart/mixed; boundary=x"}),
        gateway.post(gzip.compress(deep), headers=packed),
        gateway.post(gzip.compress(b" " * 17 * 2**20), headers=packed),
        gateway.post(b"[" + b"0," * 2**20 + b"0]"),
        gateway.post(b"{}", headers={"Content-Encoding": "zstd"}),
    ]
    assert ([answer.status for answer in refused], server.seen) == ([400, 400, 413, 413, 415], [])
    assert gateway.post(gzip.compress(json.dumps({"id": "plain"}).encode()), headers=packed).status == 200
    assert server.seen == ["plain"]


def test_a_record_that_cannot_be_written_fails_no_request_and_loses_no_count(puppet, gateway):
    gateway.load(route(puppet().port))
    gateway.record.parent.rmdir()
    assert (gateway.post({}).status, gateway.usage, gateway.post({"bad": True}).status) == (200, [], 500)
    gateway.record.parent.mkdir()
    assert [(row.requests, row.errors) for row in gateway.usage] == [(2, 1)]


def test_a_browser_is_told_that_no_node_is_healthy(puppet, gateway):
    server = puppet()
    server.signed = False
    page = gateway.load(route(server.port), up=0).ask("GET", "/", key=None)
    assert (page.status, page.headers.get_content_type(), "No node" in page.text) == (503, "text/html", True)


def test_a_key_with_a_name_cannot_hold_a_server_with_one_long_list_of_prompts(puppet, gateway):
    gateway.load(route(puppet().port, keys=KEYS))
    asked = [(BOB, 16), (BOB, 17), (KEY, 17)]
    assert [gateway.post({"prompt": ["a"] * count}, key=key).status for key, count in asked] == [200, 400, 200]


def test_a_request_that_may_load_a_model_counts_towards_its_keys_limits(puppet, gateway):
    gateway.load(route(puppet().port, keys=KEYS, on_demand=True), limits={"bob": {"per_minute": 1}})
    queries = ["autoload=false", "autoload=false", "", "autoload=false&autoload=true", "autoload=false"]
    statuses = [gateway.ask("GET", f"/props?model=tiny&{query}", key=BOB).status for query in queries]
    assert statuses == [200, 200, 200, 429, 200]
