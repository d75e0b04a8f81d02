import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.deploy import Row, rows_of, table, url_of

URL = "http://orin.example:8080/v1"
PROBE = {"model": "tiny", "context": 4096, "tokens_per_second": 12.34, "asleep": False, "busy": False, "devices": []}
INSTANCE = {"alias": "wanted", "host": "0.0.0.0", "port": 8080, "tls": False, "devices": [], "probe": PROBE}


def plan(pending=(), names=("default",), **instance):
    return {"address": "orin.example", "pending": list(pending), "instances": dict.fromkeys(names, INSTANCE | instance)}


def test_a_node_that_answers_shows_what_it_answered():
    assert rows_of("orin", plan(), {}, False) == [Row("orin", "answering", "tiny", "CPU", "4096", "12.3", URL)]


def test_after_a_switch_the_new_server_is_shown_where_its_weights_are():
    devices = [{"name": f"CUDA{index}", "kind": "device", "model_bytes": index} for index in (0, 1)]
    switch = {"probes": {"default": PROBE | {"model": "new", "devices": devices}}}
    (row,) = rows_of("orin", plan(["default"]), switch, False)
    assert (row.state, row.model, row.device) == ("answering", "new", "CUDA1")


@pytest.mark.parametrize(
    ("planned", "switch", "stopped", "state"),
    [
        (plan(["default"]), {"unreachable": True}, False, "UNREACHABLE"),
        ({"unreachable": True}, {}, True, "UNREACHABLE"),
        ({"failed": True}, {}, True, "REFUSED"),
        (plan(["default"]), {"failed": True}, False, "FAILED"),
        (plan(["default"], probe=None), {}, True, "FAILED"),
        (plan(["default"]), {}, False, "pending"),
        (plan(["default"], probe=None), {}, False, "pending, down"),
        (plan(probe=PROBE | {"busy": True, "tokens_per_second": None}), {}, False, "busy"),
        (plan(probe=PROBE | {"asleep": True}), {}, False, "asleep"),
    ],
)
def test_states(planned, switch, stopped, state):
    assert [row.state for row in rows_of("orin", planned, switch, stopped)] == [state]


def test_instances_get_a_row_each():
    assert [row.node for row in rows_of("orin", plan(names="ab"), {}, False)] == ["orin/a", "orin/b"]


def test_a_url_is_the_one_that_clients_use():
    assert url_of("fd00::1", INSTANCE | {"host": "::", "tls": True}) == "https://[fd00::1]:8080/v1"
    assert url_of("orin.example", INSTANCE | {"host": "127.0.0.1"}) == "http://127.0.0.1:8080/v1"


def test_columns_line_up():
    assert table([("NODE", "STATE", "URL"), ("orin-01", "up", "")]) == "NODE     STATE  URL\norin-01  up"
