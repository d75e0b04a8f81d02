"""A client that names no model, while the routes hold servers that a rollout is still to start."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from lab.common import wait_until
from lab.fleet import KEY
from lab.gateway import answer_of, free_port, route, send

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
LARGE = {"padding": "A" * 2**20}


class Node:
    """One port, on which real servers follow each other as they do in a switch."""

    def __init__(self, start_server, folder, gateway):
        self.port, self.server = free_port(), None
        self._start_server, self._gateway = start_server, gateway
        self._gate = folder / f"gate-{self.port}"
        self._gate.mkdir()

    def serve(self, model):
        return self._start([model], "-m", lab.models.tiny() / "tiny-F16.gguf", "--alias", model, "--ctx-size", 512)

    def serve_on_demand(self, *models):
        preset = self._gate.with_suffix(".ini")
        file = lab.models.tiny() / "tiny-F16.gguf"
        preset.write_text("".join(f"[{model}]\nmodel = {file}\nctx-size = 512\n" for model in models))
        return self._start(models, "--models-preset", preset)

    def stop(self):
        (self._gate / "index.html").write_text("")
        self._wait_for_gateway(0)
        os.killpg(self.server.process.pid, signal.SIGKILL)
        self.server.process.wait()
        return self

    def _start(self, models, *flags):
        (self._gate / "index.html").write_text(" ".join(map(sign, models)))
        self.server = self._start_server(*flags, "--path", self._gate, "--api-key", KEY, port=self.port)
        if self._gateway.haproxy:
            self._wait_for_gateway(len(models))
        return self

    def _wait_for_gateway(self, models):
        self._gateway.wait_for("server_up", models, node=f"node-{self.port}")


@pytest.fixture
def nodes(start_server, tmp_path, gateway):
    return [Node(start_server, tmp_path, gateway).serve("old") for _ in range(2)]


def load(gateway, *routes, up):
    gateway.load(*routes, up=up).wait_for("server_up", up)


def begin_rollout(gateway, nodes, *models, **more):
    upcoming = [route(node.port, model, pending=True, **more) for node in nodes for model in models]
    load(gateway, *upcoming, *(route(node.port, "old") for node in nodes), up=len(nodes))


def listed(gateway):
    return [entry["id"] for entry in gateway.ask("GET", "/v1/models").json["data"]]


def answering(gateway):
    """The models that answer, over enough requests to reach every server."""
    answers = [gateway.post(CHAT | more) for more in ({}, {"model": ""}, LARGE, {})]
    answers += [gateway.post({"prompt": "a", "n_predict": 1}, "/completion") for _ in range(4)]
    assert [answer.status for answer in answers] == [200] * 8, [answer.text for answer in answers]
    assert gateway.post({"content": "a"}, "/tokenize").status == 200
    return {answer.json["model"] for answer in answers}


def require_one_model(gateway, model):
    assert answering(gateway) == {model}
    assert gateway.ask("GET", "/props").json["model_alias"] == model
    with contextlib.closing(send(gateway.port, "GET", "/models/sse")) as events:
        assert events.getresponse().headers["Server"] == "llama.cpp"  # and not the gateway's own empty stream


def test_a_rename_that_fails_and_then_succeeds(nodes, gateway):
    first, second = nodes
    begin_rollout(gateway, nodes, "new")
    require_one_model(gateway, "old")
    assert listed(gateway) == ["old"]

    first.stop()
    require_one_model(gateway, "old")
    first.serve("old")
    require_one_model(gateway, "old")

    first.stop().serve("new")
    require_one_model(gateway, "old")
    assert listed(gateway) == ["new", "old"]
    assert gateway.post(CHAT | {"model": "new"}).json["model"] == "new"

    second.stop()
    require_one_model(gateway, "new")
    second.serve("new")
    require_one_model(gateway, "new")
    assert gateway.post(CHAT | {"model": "old"}).status == 503


@pytest.mark.parametrize("models", [["old"], ["old", "code"], ["chat", "code"]], ids="+".join)
def test_a_move_to_models_on_demand_that_fails_and_then_succeeds(nodes, gateway, models):
    first, second = nodes
    begin_rollout(gateway, nodes, *models, on_demand=True)
    require_one_model(gateway, "old")
    assert listed(gateway) == ["old"]

    first.stop().serve("old")
    require_one_model(gateway, "old")

    first.stop().serve_on_demand(*models)
    assert answering(gateway) == {"old"}

    second.stop().serve_on_demand(*models)
    refusal = gateway.post(CHAT)
    assert refusal.status == 400
    assert refusal.json["error"]["message"].startswith("Give the name old" if "old" in models else "Name a model")
    assert gateway.post(CHAT | {"model": models[-1]}).json["model"] == models[-1]


def test_the_run_that_finishes_a_rename(puppet, gateway):
    done, waiting = puppet("new"), puppet("old")
    upcoming = route(waiting.port, "new", pending=True)
    load(gateway, route(done.port, "new"), upcoming, route(waiting.port, "old"), up=2)
    assert gateway.post({}).json["model"] == "old"
    waiting.signed = False
    gateway.wait_for("server_up", 1)
    assert gateway.post({}).json["model"] == "new"


def test_a_request_in_the_queue_follows_a_rename(puppet, gateway):
    old, new = puppet("old"), puppet("new")
    team = {"team": KEY}
    routes = [route(old.port, "old", slots=1, keys=team), route(new.port, "new", pending=True, keys=team)]
    gateway.load(*routes, limits={"team": {"concurrent": 3}})
    running = gateway.begin({"hold": True})
    wait_until(lambda: old.seen, "the first request to arrive", 30)
    unnamed, named = gateway.begin({}), gateway.begin({"model": "old"})
    gateway.wait_for("queue_length", 2)
    old.signed = False
    assert (answer_of(unnamed).json["model"], answer_of(named).status) == ("new", 503)
    old.release.set()
    assert answer_of(running).status == 200
    gateway.wait_for("slots_in_use", 0)


def test_large_requests_do_not_push_each_other_out_during_a_rename(puppet, gateway):
    old, new = puppet("old"), puppet("new")
    gateway.load(route(old.port, "old", slots=1), route(new.port, "new", pending=True))
    connections = [gateway.begin({"hold": True})]
    gateway.wait_for("slots_in_use", 1)
    pool = ThreadPoolExecutor(4)
    uploads = [pool.submit(gateway.begin, {"padding": "A" * 15 * 2**20}) for _ in range(4)]
    gateway.wait_for("queue_length", 3)
    time.sleep(3)  # after two seconds, a body with no known model would count as another model's
    old.release.set()
    connections += [upload.result() for upload in uploads]
    assert [answer_of(connection).status for connection in connections] == [200] * 5


def test_a_rollout_does_not_choose_between_established_models(puppet, gateway):
    routes = [route(puppet(name).port, name) for name in ("chat", "code")]
    added = [route(puppet("chat").port, "chat", pending=True), route(puppet("new").port, "new", pending=True)]
    gateway.load(*routes, *added)
    assert gateway.post({}).status == 400
    assert gateway.ask("GET", "/props").json["role"] == "router"


def test_a_rename_beside_a_model_of_another_kind(puppet, gateway):
    chat, vectors = puppet("old"), puppet("vectors")
    routes = [route(chat.port, "new", pending=True), route(chat.port, "old")]
    load(gateway, *routes, route(vectors.port, "vectors", kind="embedding"), up=2)
    assert (gateway.post({}).json["model"], gateway.post({}, "/v1/embeddings").json["model"]) == ("old", "vectors")
    assert gateway.ask("GET", "/props").json["max_instances"] == 2
    chat.model = "new"
    gateway.wait_for("server_up", 0, model="old")
    gateway.wait_for("server_up", 1, model="new")
    assert gateway.post({}).json["model"] == "new"
