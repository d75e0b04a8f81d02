"""Named keys, their limits, and what the metrics and the log say of them."""

import subprocess

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import WRONG_KEY
from lab import prometheus
from lab.common import wait_until
from lab.fleet import KEY
from lab.gateway import MONITORING_KEY, answer_of, route

KEYS = {"team": KEY, 'the "bots" \\ é': "bots-key", "guest": "guest-key"}


def test_a_key_opens_only_the_models_whose_nodes_take_it(puppet, gateway):
    shared, private = puppet("shared"), puppet("private")
    gateway.load(route(shared.port, "shared", keys=KEYS), route(private.port, "private", keys={"team": KEY}))
    assert [gateway.post({"model": x}, key="guest-key").status for x in ("shared", "private")] == [200, 401]
    assert private.seen == []
    assert gateway.post({}, key="guest-key").json["model"] == "shared"
    assert [entry["id"] for entry in gateway.ask("GET", "/v1/models", key="guest-key").json["data"]] == ["shared"]
    assert shared.keys_seen == {"", KEY}


def test_a_server_with_no_key_is_open_only_to_the_fleets_keys(puppet, gateway):
    local = puppet("local", [""])
    gateway.load(route(local.port, "local", server_key=""), route(puppet().port))
    assert [gateway.post({"model": "local"}, key=key).status for key in (None, KEY)] == [401, 200]
    for path in ("/props?model=local", "/slots/../a.js", "/v1/models/a.js", "/metrics"):
        assert gateway.ask("GET", path, key=None).status == 401


def test_an_anonymous_server_opens_no_other(puppet, gateway):
    gateway.load(route(puppet("open", [""]).port, "open", keys={}, anonymous=True, server_key=""), route(puppet().port))
    assert [gateway.post({"model": x}, key=None).status for x in ("open", "tiny")] == [200, 401]


def test_a_server_without_its_own_key_gets_only_the_keys_that_it_has(puppet, gateway):
    old, new = puppet("tiny", ["guest-key"]), puppet()
    switching = route(old.port, keys=KEYS, key_tags=[key_tag("guest-key")])
    gateway.load(switching, route(new.port, keys=KEYS))
    assert [gateway.post({}, key="bots-key").json.get("port") for _ in range(4)] == [new.port] * 4
    assert {gateway.post({}, key="guest-key").json.get("port") for _ in range(4)} == {old.port, new.port}
    assert ("bots-key" in old.keys_seen, "guest-key" in new.keys_seen) == (False, False)
    old.keys = [KEY]
    wait_until(lambda: gateway.post({}, key="bots-key").json.get("port") == old.port, "its own key to be used", 20)


def test_limits(puppet, gateway):
    server = puppet()
    limits = {"team": {"concurrent": 2}, "guest": {"per_minute": 3}}
    gateway.load(route(server.port, slots=8, keys=KEYS), limits=limits)
    held = [gateway.begin({"hold": True}) for _ in range(2)]
    gateway.wait_for("slots_in_use", 2)
    refused = gateway.post({})
    assert (refused.status, refused.json["error"]["code"], refused.headers["Retry-After"]) == (
        429,
        "rate_limit_exceeded",
        "1",
    )
    guests = [gateway.post({}, key="guest-key") for _ in range(5)]
    assert [each.status for each in guests] == [200, 200, 200, 429, 429]
    assert 30 < int(guests[-1].headers["Retry-After"]) <= 60
    assert gateway.post({}, key="bots-key").status == gateway.ask("GET", "/v1/models", key="guest-key").status == 200
    server.release.set()
    assert [answer_of(each).status for each in held] + [gateway.post({}).status] == [200] * 3


def test_the_metrics_and_the_log_have_names_and_neither_keys_nor_prompts(puppet, gateway):
    gateway.load(route(puppet().port, keys=KEYS))
    prompt = {"messages": [{"role": "user", "content": "SECRET"}]}
    for key in (*KEYS.values(), "SECRET"):
        gateway.post(prompt, "/v1/chat/completions?key=SECRET", key=key)
    gateway.post({"model": "SECRET"})
    gateway.post(prompt | {"bad": True}, "/completion", key="guest-key")
    gateway.post(prompt, "/SECRET")
    gateway.ask("GET", "/health")
    metrics = gateway.ask("GET", "/metrics", key=MONITORING_KEY).text
    for series in [
        'key="guest",model="tiny",status="200"',
        'key="guest",model="tiny",status="500"',
        'key="unknown",model="",status="401"',
    ]:
        assert f"llamafleet_requests_total{{{series}}} 1.0\n" in metrics
    assert "haproxy_server_status" in metrics
    ours = "".join(line for line in metrics.splitlines(keepends=True) if "llamafleet_" in line)
    subprocess.run([prometheus.program("promtool"), "check", "metrics"], input=ours.encode(), check=True)
    wait_until(lambda: gateway.log.count("client=") >= 7, "the log", 10)
    lines = [line for line in gateway.log.splitlines() if line.startswith("client=")]
    assert len(lines) == 7
    assert lines[0].startswith('client=127.0.0.1 key="team" model="tiny" node=node-')
    assert " route=/v1/chat/completions status=200 seconds=" in lines[0]
    assert not any(secret in metrics + gateway.log + str(gateway.usage) for secret in ("SECRET", *KEYS.values()))


def test_a_conversation_returns_to_its_server_unless_that_is_full(puppet, gateway):
    servers = [puppet() for _ in range(3)]
    gateway.load(*(route(each.port, slots=1) for each in servers))

    def turn(topic, *later, **more):
        first = [
            {"role": "system", "content": "shared " * 999},
            {"content": [{"type": "text", "text": topic}], "role": "user"},
        ]
        return {"messages": [*first, *later], **more}

    homes = {topic: gateway.post(turn(topic)).json["port"] for topic in ("about a", "about b", "about c")}
    assert len(set(homes.values())) == 3
    for topic in ("about c", "about c", "about a", "about b", "about b"):
        assert gateway.post(turn(topic, {"role": "user", "content": "more"})).json["port"] == homes[topic]
    held = gateway.begin(turn("about a", hold=True))
    gateway.wait_for("slots_in_use", 1)
    assert gateway.post(turn("about a")).json["port"] != homes["about a"]
    held.close()


def test_a_fleet_of_200_nodes_and_100_keys(puppet, gateway):
    names = ["plain", "a 'b' \"c\" $(d) %[e] #f \\ ]] é"]
    servers, keys = [puppet(name) for name in names], {"team": KEY, **{f"name {n}": f"key {n}" for n in range(99)}}
    routes = [{**route(servers[n % 2].port, names[n % 2], keys=keys), "server": f"node-{n}"} for n in range(200)]
    gateway.load(*routes)
    assert [gateway.post({"model": name}).json["model"] for name in names] == names
    assert gateway.metric("server_up") == 200


def test_a_server_that_refuses_the_gateways_key_gets_no_request(puppet, gateway):
    stale, fresh = puppet("tiny", ["old"]), puppet()
    gateway.load(route(stale.port), route(fresh.port), up=1)
    assert [gateway.post({}).status for _ in range(4)] == [200] * 4
    assert WRONG_KEY in gateway.statuses.values()
