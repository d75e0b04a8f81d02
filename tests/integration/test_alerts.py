"""Each alert fires in its own trouble and in no other, as promtool evaluates the rules."""

import pytest
import yaml

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.monitoring import ALERTS, rules
from lab import prometheus
from lab.common import sh

SERVER = '{job="llamafleet",node="orin",instance="default",model="tiny"}'
GATEWAY = '{job="llamafleet-gateway",node="gate",instance="gateway"}'
ROUTE = '{job="llamafleet-gateway",node="orin",instance="gateway",model="tiny",server="orin-1"}'
QUEUE = 'llamafleet_queue_length{job="llamafleet-gateway",node="gate",instance="gateway",model="tiny"}'
# Four hours, by the minute, with one upgrade and one short queue near their end.
CALM = {
    f"up{SERVER}": "1x220 0 0 1x20",
    f"up{GATEWAY}": "1x240",
    f"llamafleet_server_up{ROUTE}": "1x220 0 0 1x20",
    f"llamafleet_server_downs_total{ROUTE}": "0x220 1x20",
    f"llamacpp:n_decode_total{SERVER}": "0+100x220 0+100x20",
    f"llamacpp:requests_deferred{SERVER}": "0x240",
    QUEUE: "0x237 9 9 9",
    f"llamacpp:tokens_predicted_total{SERVER}": "0+600x240",
    f"llamacpp:tokens_predicted_seconds_total{SERVER}": "0+30x240",
}
TROUBLES = [
    (None, {}),
    (None, {f"llamacpp:tokens_predicted_{x}total{SERVER}": "0+10x100 1000x140" for x in ("", "seconds_")}),  # idle
    ("LlamaServerDown", {f"up{SERVER}": "1x230 0x10"}),
    ("LlamaGatewayDown", {f"up{GATEWAY}": "1x230 0x10"}),
    ("LlamaServerNotRouted", {f"llamafleet_server_up{ROUTE}": "1x230 0x10"}),
    ("LlamaServerRestarting", {f"llamacpp:n_decode_total{SERVER}": "90x225 30 90 30 90 30x12"}),
    ("LlamaServerRestarting", {f"llamafleet_server_downs_total{ROUTE}": "0x225 1 2 3x12"}),
    ("LlamaQueueLong", {QUEUE: "0x230 9x10"}),
    ("LlamaQueueLong", {f"llamacpp:requests_deferred{SERVER}": "0x230 9x10"}),
    ("LlamaServerSlow", {f"llamacpp:tokens_predicted_total{SERVER}": "0+600x200 120100+100x40"}),
]


@pytest.mark.parametrize(("alert", "trouble"), TROUBLES)
def test_an_alert(tmp_path, alert, trouble):
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "240m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    series = [{"series": name, "values": values} for name, values in (CALM | trouble).items()]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(rules()))
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": [test]}))
    assert "SUCCESS" in sh(prometheus.program("promtool"), "test", "rules", tmp_path / "test.yml")


def test_every_alert_is_tried():
    assert {alert for alert, _trouble in TROUBLES if alert} == {each.name for each in ALERTS}
