"""A turn goes to the server that has read the most of it."""

from lab.fleet import KEY
from lab.gateway import answer_of, route

LONG = "word " * 20_000  # many seconds of reading, at the speed that is assumed of a new server


def talk(*texts):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"messages": [{"role": "system", "content": "Be brief."}, *messages]}


def three_servers(puppet, gateway, **how):
    servers = {each.port: each for each in (puppet(), puppet(), puppet())}
    gateway.load(*(route(port, slots=1, **how) for port in servers))
    return servers


def occupy(gateway, body):
    held = gateway.begin(body | {"hold": True})
    gateway.wait_for("slots_in_use", 1)
    return held


def test_each_branch_of_a_conversation_goes_to_its_own_server(puppet, gateway):
    servers = three_servers(puppet, gateway)
    first = gateway.post(talk("start", "yes", "left")).json["port"]
    held = occupy(gateway, talk("start", "yes", "left"))
    second = gateway.post(talk("start", "yes", "right")).json["port"]
    servers[first].release.set()
    assert answer_of(held).json["port"] == first != second
    for branch, home in [("left", first), ("right", second), ("right", second), ("left", first)]:
        assert gateway.post(talk("start", "yes", branch, "well", "go on")).json["port"] == home


def test_a_long_conversation_waits_for_its_server_and_holds_up_no_other(puppet, gateway):
    servers = three_servers(puppet, gateway)
    home = gateway.post(talk("hello", "yes", LONG)).json["port"]
    held = occupy(gateway, talk("hello", "yes", LONG))
    waiting = gateway.begin(talk("hello", "yes", LONG, "well", "go on"))
    gateway.wait_for("queue_length", 1)
    assert gateway.post(talk("another matter")).json["port"] != home
    servers[home].release.set()
    assert [answer_of(each).json["port"] for each in (held, waiting)] == [home, home]


def test_the_wait_ends_if_that_server_stays_busy(puppet, gateway):
    three_servers(puppet, gateway)
    body = talk(LONG[:4000])
    home = gateway.post(body).json["port"]
    held = occupy(gateway, body)
    assert gateway.post(body, timeout=20).json["port"] != home
    assert sum(row.waited_seconds for row in gateway.usage) > 0
    held.close()


def test_another_keys_conversation_is_no_reason_to_wait(puppet, gateway):
    three_servers(puppet, gateway, keys={"one": KEY, "two": "other-key"})
    held = occupy(gateway, talk(LONG))
    assert gateway.post(talk(LONG), key="other-key").status == 200
    assert [row.waited_seconds for row in gateway.usage if row.key == "two"] == [0]
    held.close()
