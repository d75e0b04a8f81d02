"""Prometheus's alert rules and Grafana's dashboard, for the labels that the scrape configuration gives."""

from __future__ import annotations

from typing import NamedTuple

RULES_FILE, DASHBOARD_FILE = "llamafleet-rules.yml", "grafana-dashboard.json"


class Alert(NamedTuple):
    name: str
    query: str
    lasting: str
    severity: str
    summary: str


class Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]  # by legend


def _once(query: str) -> str:
    """Each gateway passes on the same figures of a server."""
    return f"max by (job, node, instance, model) ({query})"


def _answers(selector: str) -> str:
    """1 or 0 for each server. A scrape through a gateway that is down tells nothing of the server."""
    return _once(f'up{{{selector}}} unless on (gateway) up{{job="llamafleet-gateway",gateway!=""}} == 0')


def _speed(work: str, selector: str, window: str) -> str:
    """Tokens for each second of work, so that an idle server has no speed rather than a low one."""
    tokens, seconds = {
        "generation": ("tokens_predicted_total", "tokens_predicted_seconds_total"),
        "prompt": ("prompt_tokens_total", "prompt_seconds_total"),
    }[work]
    return _once(f"rate(llamacpp:{tokens}{selector}[{window}]) / (rate(llamacpp:{seconds}{selector}[{window}]) > 0)")


_SERVERS = 'job=~"llamafleet(-on-demand)?"'
# A gateway knows which servers can take a request. Without one, a model on demand that is down may be only unloaded.
_CAN_SERVE = (
    'llamafleet_server_up or up{job="llamafleet",gateway=""} or up{job="llamafleet-on-demand",gateway=""} * 0 + 1'
)

ALERTS = [
    Alert(
        "LlamaModelDown",
        # During a rollout a gateway has routes to a model that has not started yet. That one is no target so far.
        f"max by (model) ({_CAN_SERVE}) == 0 and on (model) up{{{_SERVERS}}}",
        "5m",
        "critical",
        "No server is left for {{ $labels.model }}. Run status.yml.",
    ),
    Alert(
        "LlamaServerDown",
        _answers('job="llamafleet"') + " == 0",
        "5m",
        "warning",
        "{{ $labels.node }}/{{ $labels.instance }} does not answer. Run status.yml.",
    ),
    Alert(
        "LlamaGatewayDown",
        'up{job="llamafleet-gateway"} == 0',
        "2m",
        "critical",
        "The gateway {{ $labels.node }} does not answer. Run status.yml.",
    ),
    Alert(
        "LlamaServerNotRouted",
        "min by (node, model) (llamafleet_server_up) == 0",
        "5m",
        "warning",
        "A gateway cannot use {{ $labels.node }} for {{ $labels.model }}. Run status.yml.",
    ),
    Alert(
        "LlamaServerRestarting",
        # A server's own counter shows a restart only if it has had work since the last one.
        "max by (node, model) (resets(llamacpp:n_decode_total{job!='llamafleet-on-demand'}[30m]) >= 3"
        " or increase(llamafleet_server_downs_total[30m]) > 2.5)",
        "0m",
        "warning",
        "{{ $labels.model }} on {{ $labels.node }} has restarted three times or more in 30 minutes.",
    ),
    Alert(
        "LlamaQueueLong",
        # Each gateway has a queue of its own.
        f"sum by (model) (llamafleet_queue_length or {_once('llamacpp:requests_deferred')}) >= 5",
        "5m",
        "warning",
        "{{ $value }} requests are waiting for {{ $labels.model }}. Add a node, or raise llama_parallel.",
    ),
    Alert(
        "LlamaServerSlow",
        f"{_speed('generation', '', '15m')} < 0.5 * {_speed('generation', '', '1d')}",
        "15m",
        "warning",
        "{{ $labels.node }}/{{ $labels.instance }} generates at under half its usual speed. Check its cooling.",
    ),
]

_OF_NODE, _OF_MODEL, _OF_KEY = 'node=~"$node",model=~"$model"', 'model=~"$model"', 'model=~"$model",key=~"$key"'
_RATE = "$__rate_interval"


def _by_key(metric: str, by: str, more: str = "") -> str:
    return f"sum by ({by}) (rate(llamafleet_{metric}{{{_OF_KEY}{more}}}[{_RATE}]))"


def _cached_share() -> str:
    cached, read = (f"rate(llamacpp:prompt_tokens{kind}_total{{{_OF_NODE}}}[{_RATE}])" for kind in ("_cached", ""))
    return _once(f"{cached} / ({cached} + {read} > 0)")


PANELS = [
    Panel("Servers that answer", "none", {"{{model}}": f"sum by (model) ({_answers(f'{_SERVERS},{_OF_NODE}')})"}),
    Panel(
        "Waiting requests",
        "none",
        {
            "{{model}} at the gateway": f"sum by (model) (llamafleet_queue_length{{{_OF_MODEL}}})",
            "{{model}} on {{node}}": _once(f"llamacpp:requests_deferred{{{_OF_NODE}}}"),
        },
    ),
    Panel("Generation speed", "tokens/s", {"{{model}} on {{node}}": _speed("generation", f"{{{_OF_NODE}}}", _RATE)}),
    Panel("Prompt speed", "tokens/s", {"{{model}} on {{node}}": _speed("prompt", f"{{{_OF_NODE}}}", _RATE)}),
    Panel("Prompt tokens from the cache", "percentunit", {"{{model}} on {{node}}": _cached_share()}),
    Panel("Slots in use", "none", {"{{model}} on {{node}}": _once(f"llamacpp:requests_processing{{{_OF_NODE}}}")}),
    Panel(
        "Share of the slots in use",
        "percentunit",
        {
            # The gateways fill the same slots.
            "{{model}}": f"sum by (model) (llamafleet_slots_in_use{{{_OF_NODE}}})"
            f" / max by (model) (sum by (model, gateway) (llamafleet_slots{{{_OF_NODE}}}))"
        },
    ),
    Panel("Requests by key", "reqps", {"{{key}}: {{model}}": _by_key("requests_total", "key, model")}),
    Panel(
        "Errors by key", "reqps", {"{{key}}: {{status}}": _by_key("requests_total", "key, status", ',status=~"[45].."')}
    ),
    Panel("Tokens by key", "tokens/s", {"{{key}}: {{direction}}": _by_key("tokens_total", "key, direction")}),
    Panel(
        "Time for a request",
        "s",
        {
            "{{key}}: {{model}}": f"{_by_key('request_seconds_total', 'key, model')}"
            f" / ({_by_key('requests_total', 'key, model')} > 0)"
        },
    ),
]
_CHOICES = {"model": f"up{{{_SERVERS}}}", "node": f"up{{{_SERVERS}}}", "key": "llamafleet_requests_total"}
_SOURCE = {"type": "prometheus", "uid": "${source}"}


def rules() -> dict[str, object]:
    listed = [
        {
            "alert": alert.name,
            "expr": alert.query,
            "for": alert.lasting,
            "labels": {"severity": alert.severity},
            "annotations": {"summary": alert.summary},
        }
        for alert in ALERTS
    ]
    return {"groups": [{"name": "llamafleet", "rules": listed}]}


def dashboard() -> dict[str, object]:
    variables = [
        {
            "name": label,
            "type": "query",
            "datasource": _SOURCE,
            "query": f"label_values({series}, {label})",
            "refresh": 2,  # whenever the time range changes
            "multi": True,
            "includeAll": True,
            "allValue": ".*",
            "current": {"text": "All", "value": "$__all"},
        }
        for label, series in _CHOICES.items()
    ]
    return {
        "uid": "llamafleet",
        "title": "llama.cpp fleet",
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "1m",
        "templating": {"list": [{"name": "source", "type": "datasource", "query": "prometheus"}, *variables]},
        "panels": [_panel(index, panel) for index, panel in enumerate(PANELS)],
    }


def _panel(index: int, panel: Panel) -> dict[str, object]:
    targets = [
        {"refId": chr(ord("A") + number), "expr": query, "legendFormat": legend, "datasource": _SOURCE}
        for number, (legend, query) in enumerate(panel.queries.items())
    ]
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": panel.title,
        "datasource": _SOURCE,
        "gridPos": {"x": index % 2 * 12, "y": index // 2 * 8, "w": 12, "h": 8},
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": targets,
    }
