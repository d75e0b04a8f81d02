"""Each alert fires in its own trouble and in no other, as promtool evaluates the rules, with any number of gateways."""

import pytest
import yaml

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.monitoring import ALERTS, PANELS, rules
from lab import prometheus
from lab.common import sh

# Four hours, by the minute, with one upgrade and one short queue near their end.
OF_SERVER = {
    "up": "1x220 0 0 1x20",
    "llamacpp:n_decode_total": "0+100x220 0+100x20",
    "llamacpp:requests_deferred": "0x240",
    "llamacpp:requests_processing": "2x240",
    "llamacpp:tokens_predicted_total": "0+600x240",
    "llamacpp:tokens_predicted_seconds_total": "0+30x240",
}
OF_ROUTE = {
    "llamafleet_server_up": "1x220 0 0 1x20",
    "llamafleet_server_downs_total": "0x220 1x20",
    "llamafleet_slots": "4x240",
    "llamafleet_slots_in_use": "1x240",
}
DOWN, GONE = "1x230 0x10", "1x230 stale"
LOST = {"up": DOWN, "llamafleet_server_up": DOWN}
NONE, ONE, TWO = [], ["g"], ["g", "h"]


def series_of(gateways, job="llamafleet"):
    """The model tiny on the nodes a and b. Each series is known by its metric, its node and its gateway."""
    found = {}
    for gateway in gateways or [""]:
        own = f'job="llamafleet-gateway",instance="gateway",gateway="{gateway}"'
        for node in "ab":
            labels = f'job="{job}",node="{node}",instance="default",model="tiny"'
            labels += f',gateway="{gateway}"' if gateway else ""
            found |= {(name, node, gateway): (labels, values) for name, values in OF_SERVER.items()}
            if gateway:
                labels = f'{own},node="{node}",model="tiny",server="{node}-from-{gateway}"'
                found |= {(name, node, gateway): (labels, values) for name, values in OF_ROUTE.items()}
        if gateway:
            found["up", gateway, gateway] = f'{own},node="{gateway}"', "1x240"
            found["llamafleet_queue_length", gateway, gateway] = f'{own},node="{gateway}",model="tiny"', "0x237 9 9 9"
    return found


def changed(series, nodes, changes, gateway=None):
    return {
        (name, node, way): (labels, changes.get(name, values) if node in nodes and gateway in (None, way) else values)
        for (name, node, way), (labels, values) in series.items()
    }


def without_gateway(series, gateway):
    """For the last ten minutes, every scrape through it fails."""
    return changed(series, "abgh", dict.fromkeys((name for name, *_ in series), GONE) | {"up": DOWN}, gateway)


def in_any_layout(gateways):
    calm, on_demand = series_of(gateways), series_of(gateways, "llamafleet-on-demand")
    routed = int(bool(gateways))
    idle = {f"llamacpp:tokens_predicted_{x}total": "0+10x100 1000x140" for x in ("", "seconds_")}
    return [
        (calm, {}),
        (changed(calm, "a", idle), {}),
        (changed(calm, "a", LOST), {"ServerDown": 1, "ServerNotRouted": routed}),
        (changed(calm, "ab", LOST), {"ModelDown": 1, "ServerDown": 2, "ServerNotRouted": 2 * routed}),
        (changed(on_demand, "ab", {"up": DOWN}), {}),  # unloaded
        (changed(on_demand, "a", LOST), {"ServerNotRouted": routed}),
        (changed(on_demand, "ab", LOST), {"ModelDown": routed, "ServerNotRouted": 2 * routed}),
        (changed(calm, "a", {"llamacpp:n_decode_total": "90x225 30 90 30 90 30x12"}), {"ServerRestarting": 1}),
        (changed(calm, "a", {"llamafleet_server_downs_total": "0x225 1 2 3x12"}), {"ServerRestarting": routed}),
        (changed(calm, "g", {"llamafleet_queue_length": "0x230 9x10"}), {"QueueLong": routed}),
        (changed(calm, "a", {"llamacpp:requests_deferred": "0x230 9x10"}), {"QueueLong": 1}),
        (changed(calm, "a", {"llamacpp:requests_deferred": "0x230 3x10"}), {}),
        (changed(calm, "a", {"llamacpp:tokens_predicted_total": "0+600x200 120100+100x40"}), {"ServerSlow": 1}),
    ]


def with_gateways():
    one, two = series_of(ONE), series_of(TWO)
    drained = changed(one, "b", {"llamafleet_server_up": GONE})
    coming = {
        ("llamafleet_server_up", "c", "g"): ('job="llamafleet-gateway",gateway="g",node="c",model="new"', "0x240")
    }
    return [
        (without_gateway(one, "g"), {"GatewayDown": 1}),
        (without_gateway(two, "g"), {"GatewayDown": 1}),
        (without_gateway(without_gateway(two, "g"), "h"), {"GatewayDown": 2}),
        (without_gateway(changed(two, "a", LOST), "g"), {"GatewayDown": 1, "ServerDown": 1, "ServerNotRouted": 1}),
        (changed(two, "ab", LOST, "g"), {"ServerNotRouted": 2}),  # one gateway is cut off from the nodes
        (changed(two, "ab", {"llamafleet_server_downs_total": "7x240"}, "g"), {}),  # it has run for longer
        (changed(drained, "a", LOST), {"ModelDown": 1, "ServerDown": 1, "ServerNotRouted": 1}),
        (one | coming, {"ServerNotRouted": 1}),
    ]


TROUBLES = {"none": in_any_layout(NONE), "one": in_any_layout(ONE), "two": in_any_layout(TWO), "own": with_gateways()}


def case(series, samples_by_query, name=""):
    checks = [
        {"expr": query, "eval_time": "240m", "exp_samples": [{"labels": x, "value": y} for x, y in samples.items()]}
        for query, samples in samples_by_query.items()
    ]
    inputs = [{"series": f"{key[0]}{{{labels}}}", "values": values} for key, (labels, values) in series.items()]
    return {"name": name, "interval": "1m", "input_series": inputs, "promql_expr_test": checks}


def evaluate(folder, cases, rule_files=()):
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": list(rule_files), "tests": cases}))
    assert "SUCCESS" in sh(prometheus.program("promtool"), "test", "rules", folder / "test.yml")


@pytest.mark.parametrize("gateways", TROUBLES)
def test_the_alerts(tmp_path, gateways):
    cases = []
    for number, (series, alerts) in enumerate(TROUBLES[gateways]):
        firing = {f'{{alertname="Llama{name}"}}': count for name, count in alerts.items() if count}
        cases.append(case(series, {'count by (alertname) (ALERTS{alertstate="firing"})': firing}, f"trouble {number}"))
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(rules()))
    evaluate(tmp_path, cases, ["rules.yml"])


def test_every_alert_is_tried():
    tried = {f"Llama{name}" for troubles in TROUBLES.values() for _series, alerts in troubles for name in alerts}
    assert tried == {each.name for each in ALERTS}


def test_only_what_leaves_clients_without_an_answer_is_critical():
    assert {each.name for each in ALERTS if each.severity == "critical"} == {"LlamaModelDown", "LlamaGatewayDown"}


def test_the_panels_count_a_server_once(tmp_path):
    def total(title):
        (query,) = next(panel for panel in PANELS if panel.title == title).queries.values()
        return f"sum({query})".replace("$__rate_interval", "5m").replace("$node", ".*").replace("$model", ".*")

    same = {total("Servers that answer"): 2, total("Slots in use"): 4, total("Generation speed"): 40}
    two = series_of(TWO)
    shares = [(series_of(ONE), 0.25), (two, 0.5), (without_gateway(two, "g"), 0.25)]
    expected = [(series_of(NONE), same), *((x, same | {total("Share of the slots in use"): y}) for x, y in shares)]
    evaluate(tmp_path, [case(series, {x: {"{}": y} for x, y in totals.items()}) for series, totals in expected])
