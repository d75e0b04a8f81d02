"""The same requests go to a real server and to the gateway in front of it."""

import json

import anthropic
import openai
import pytest
import websockets.sync.client

import lab
from lab.fleet import KEY
from lab.gateway import ask, route

NAME = "org/modèle 😀"
HELLO = [{"role": "user", "content": "Hello"}]
CHAT = {"messages": HELLO, "max_tokens": 4, "temperature": 0}
PROMPT = {"prompt": "a b", "n_predict": 4, "temperature": 0}
BODIES = {
    "/completion /completions /v1/completions": PROMPT,
    "/chat/completions /v1/chat/completions /v1/messages /apply-template": CHAT,
    "/chat/completions/input_tokens /v1/chat/completions/input_tokens /v1/messages/count_tokens": CHAT,
    "/responses /v1/responses /responses/input_tokens /v1/responses/input_tokens": {
        "input": "Hi",
        "max_output_tokens": 4,
        "temperature": 0,
    },
    "/embedding /embeddings /v1/embeddings /tts /v1/audio/speech /audio/speech /v1/systemone": {"input": "a"},
    "/rerank /reranking /v1/rerank /v1/reranking": {"query": "a", "documents": ["b"]},
    "/infill": {"input_prefix": "a", "input_suffix": "b"},
    "/tokenize": {"content": "a b"},
    "/detokenize": {"tokens": [70, 71]},
    "/v1/chat/completions/control": {"id": "none", "action": "reasoning_end"},
    "/v1/streams/lookup": {"conversation_ids": ["none"]},
    "/v1/chat/completions": {"messages": "no list"},
    "/no-such-route": {},
}
GETS = "/health /v1/health /props /slots /lora-adapters /no-such-route"


def shape(value):
    """Without the values that differ from one request to the next."""
    if isinstance(value, dict):
        if "error" in value:  # the gateway's own errors also have OpenAI's `param`
            return {name: item for name, item in value["error"].items() if name != "param"}
        return {key: item if key in ("content", "model") else shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value) in (int, float) or type(value)


def compare(server, gateway, method, path, body=None, **how):
    direct, through = (
        ask(port, method, path, body() if callable(body) else body, **how) for port in (server.port, gateway.port)
    )
    assert through.status == direct.status, (path, through.text, direct.text)
    if through.status != 401 and direct.text.startswith(("{", "[")):
        assert shape(through.json) == shape(direct.json), path
    assert len({each.headers.get("Access-Control-Allow-Origin", "") for each in (through, direct)}) == 1, path
    return through


@pytest.fixture
def two_models(node, puppet, gateway):
    server, other = node(NAME), puppet("other")
    gateway.load(route(server.port, NAME), route(other.port, "other"))
    return server


@pytest.mark.parametrize("models", [1, 2])
def test_every_route(node, puppet, gateway, models):
    server, origin = node(NAME), {"Origin": "http://localhost:5173"}
    gateway.load(*[route(server.port, NAME), route(puppet("other").port, "other")][:models])
    named, query = ({"model": NAME}, "model=org%2Fmod%C3%A8le+%F0%9F%98%80") if models > 1 else ({}, "")
    statuses = set()
    for key in (KEY, "wrong", None):
        for paths, body in BODIES.items():
            for path in paths.split():
                statuses.add(compare(server, gateway, "POST", path, body | named, key=key, headers=origin).status)
        for path in GETS.split():
            compare(server, gateway, "GET", f"{path}{'&' if '?' in path else '?'}{query}", key=key, headers=origin)
        compare(server, gateway, "DELETE", f"/v1/stream?conv_id=none&{query}", key=key, headers=origin)
        compare(server, gateway, "HEAD", f"/props?{query}", key=key, headers=origin)
    assert statuses >= {200, 400, 401, 404, 501}


def test_a_key_is_found_wherever_a_node_finds_it(two_models, gateway):
    forms = [{"Authorization": KEY}, {"X-Api-Key": KEY}, {"Authorization": "", "X-Api-Key": KEY}]
    forms += [{"Authorization": f"bearer {KEY}"}, {"Authorization": "Bearer wrong", "X-Api-Key": KEY}]
    body = {"model": NAME, "content": "a"}
    found = [compare(two_models, gateway, "POST", "/tokenize", body, key=None, headers=x).status for x in forms]
    assert found == [200, 200, 200, 401, 401]


def test_json_as_it_really_is(two_models, gateway):
    schema = {"model": "other"}
    for _ in range(200):
        schema = {"model": "other", "items": [schema]}
    awkward = ['"model": "other"', "\\", '\\"', "}]", "\\" * 70000 + '"', "é" * 70000]
    bodies = [
        json.dumps({"content": "a", "schema": schema, "model": NAME}),
        json.dumps({"content": "a", "model": NAME}, ensure_ascii=False, indent="\t"),
        json.dumps({"content": "a", "model": NAME}).replace("/", "\\/").replace('"model"', '"\\u006dodel"'),
        '\ufeff {"model": "other", "content": "a", "n": -1e3, "x": null, "model": ' + json.dumps(NAME) + "}",
        *(json.dumps({"content": "a", "messages": [{"content": x}, x, [x]], x: x, "model": NAME}) for x in awkward),
        *(json.dumps({"content": "a", "messages": x, "model": NAME}) for x in ([], [1, [], "a"], [{}], {}, None)),
        # The end of a piece falls on each byte of an escape and of the name.
        *(json.dumps({"content": "a", "x": "x" * (65536 - size) + '\\"\\', "model": NAME}) for size in range(20, 75)),
    ]
    for body in bodies:
        assert compare(two_models, gateway, "POST", "/tokenize", body.encode()).status == 200
    in_chunks = compare(two_models, gateway, "POST", "/tokenize", lambda: (bytes([x]) for x in bodies[2].encode()))
    assert in_chunks.status == 200


@pytest.mark.parametrize("model", ["", None])
def test_an_empty_model_is_no_model(node, puppet, gateway, model):
    routes = [route(node().port), route(puppet("vectors").port, "vectors", kind="embedding")]
    for known in (routes[:1], routes):
        assert gateway.load(*known).post(CHAT | {"model": model}).json["model"] == "tiny"
    assert gateway.post({"model": model}, "/v1/embeddings").json["model"] == "vectors"
    assert "Name a model" in gateway.post({"model": model}, "/tokenize").json["error"]["message"]


@pytest.mark.parametrize("size", [8000, 65536 - 260, 3 * 2**20])
def test_a_form(two_models, gateway, size):
    decoy = b'Content-Disposition: form-data; name="model"\r\n\r\nother\r\n'
    parts = [
        b'name="file"; filename="model"\r\nContent-Type: audio/wav\r\n\r\n' + decoy + b"\0" * size,
        b'name="model"\r\n\r\n' + NAME.encode(),
    ]
    for ordered in (parts, parts[::-1]):
        body = (
            b"".join(b"--x+y\r\nContent-Disposition: form-data; " + part + b"\r\n" for part in ordered) + b"--x+y--\r\n"
        )
        headers = {"Content-Type": 'multipart/form-data; boundary="x+y"'}
        answer = compare(two_models, gateway, "POST", "/v1/audio/transcriptions", body, headers=headers)
        assert (answer.status, "audio" in answer.text) == (501, True)


def test_other_names_and_letter_case(puppet, gateway):
    models = {"Modèle": ["gpt-4o"], "twin": [], "TWIN": []}
    gateway.load(*(route(puppet(name).port, name, other_names=more) for name, more in models.items()))
    asked = ["MODÈLE", "modèle", "GPT-4o", "twin", "TWIN", "Twin"]
    found = [gateway.post({"model": name}).json.get("model") for name in asked]
    assert found == ["Modèle", "Modèle", "Modèle", "twin", "TWIN", None]


def test_the_list_of_models(node, gateway):
    large, small, locked = node(NAME, context=2048), node(NAME), node("locked", keys=["another"])
    own = [route(each.port, NAME, other_names=["gpt-4o"]) for each in (large, small)]
    gateway.load(*own, route(locked.port, "locked", keys={"others": "another"}, server_key="another"))
    direct, through = ask(small.port, "GET", "/v1/models").json, gateway.ask("GET", "/v1/models").json
    assert [each["id"] for each in through["data"]] == [NAME, "gpt-4o"]
    for field in ("meta", "architecture", "object", "owned_by", "tags"):
        assert through["data"][0][field] == direct["data"][0][field]
    assert (through["data"][0]["meta"]["n_ctx"], through["models"][0]) == (1024, direct["models"][0])
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{gateway.port}/v1", api_key=KEY, max_retries=0)
    assert client.models.retrieve(NAME).meta == client.models.retrieve("gpt-4o").meta == direct["data"][0]["meta"]
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("another.json")


def test_browsers_get_their_headers_on_the_gateways_own_answers(two_models, gateway):
    origin = {"Origin": "http://localhost:5173"}
    asking = {**origin, "Access-Control-Request-Headers": "authorization,content-type"}
    preflight = compare(two_models, gateway, "OPTIONS", "/v1/chat/completions", key=None, headers=asking)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
    two_models.process.kill()
    bodies = [{"model": "none"}, {}, {"model": NAME}, {"model": NAME}, {"padding": "A" * 17 * 2**20}]
    answers = [gateway.post(body, headers=origin) for body in bodies]
    assert [each.status for each in answers] == [404, 400, 503, 503, 413]
    assert {each.headers["Access-Control-Allow-Origin"] for each in answers} == {origin["Origin"]}


@pytest.mark.parametrize("name", ["", "alice"])
def test_real_clients_and_the_tokens_that_they_use(node, gateway, name):
    gateway.load(route(node(file=next(lab.models.smollm().glob("*.gguf"))).port, keys={name: KEY}))
    url, used = f"http://127.0.0.1:{gateway.port}", []
    claude = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0)
    question = {"model": "tiny", "max_tokens": 6, "messages": HELLO}
    with claude.messages.stream(**question) as stream:
        messages = [stream.get_final_message(), claude.messages.create(**question)]
    assert all(each.content[0].text for each in messages)
    used += [(x.usage.input_tokens + x.usage.cache_read_input_tokens, x.usage.output_tokens) for x in messages]

    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
    question = {"model": "tiny", "input": "Hello", "max_output_tokens": 6}
    responses = [
        client.responses.create(**question),
        list(client.responses.create(**question, stream=True))[-1].response,
    ]
    assert all(each.output_text for each in responses)
    used += [(each.usage.input_tokens, each.usage.output_tokens) for each in responses]

    whole = client.chat.completions.create(model="tiny", **CHAT).usage
    list(client.chat.completions.create(model="tiny", **CHAT, stream=True))  # it has no `usage`
    used += [(whole.prompt_tokens, whole.completion_tokens)] * 2
    gateway.wait_for("requests_total", 6, status=200)
    counted = [gateway.metric("tokens_total", direction=each) for each in ("prompt", "generated")]
    assert counted == [sum(column) for column in zip(*used, strict=True)]
    (row,) = gateway.usage
    assert (row.key, row.requests, row.prompt_tokens, row.generated_tokens) == (name or "unnamed", 6, *counted)


def test_a_stream_is_resumed_and_stopped_whichever_server_has_it(node, gateway):
    servers = [node(), node()]
    gateway.load(*(route(each.port) for each in servers))
    for name in ("one", "two"):
        headers = {"X-Conversation-Id": f"{name}::tiny"}
        whole = gateway.post(CHAT | {"stream": True, "messages": [{"role": "user", "content": name}]}, headers=headers)
        assert gateway.ask("GET", f"/v1/stream?conv_id={name}%3A%3Atiny&from=0").text == whole.text
    question = {"conversation_ids": ["one", "two"]}
    assert len(gateway.post(question, "/v1/streams/lookup").json) == 2
    assert gateway.ask("DELETE", "/v1/stream?conv_id=one::tiny").status == 204
    assert [each["conversation_id"] for each in gateway.post(question, "/v1/streams/lookup").json] == ["two::tiny"]


def test_a_websocket(two_models, gateway):
    def outcome(port, key):
        url = f"ws://127.0.0.1:{port}/v1/realtime?model=org%2Fmod%C3%A8le+%F0%9F%98%80"
        try:
            with websockets.sync.client.connect(url, additional_headers={"Authorization": key}, proxy=None) as socket:
                return shape(json.loads(socket.recv(10)))
        except websockets.InvalidStatus as refusal:
            return refusal.response.status_code

    assert outcome(gateway.port, KEY) == outcome(two_models.port, KEY) != 401
    assert outcome(gateway.port, "wrong") == outcome(two_models.port, "wrong") == 401
