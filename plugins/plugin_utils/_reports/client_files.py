"""Settings for OpenCode, OpenAI's SDKs and Prometheus, for the whole inventory whatever part of it a run saw."""

from __future__ import annotations

import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict
from urllib.parse import quote, urlsplit

import yaml

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.keys import key_tag
from .._plan.endpoints import listed_service
from .._settings.typed import ServerSettings
from . import monitoring
from .clients import GatewayEntry, Route, Server, routes_of, server_of

ENV_FILE = "openai.env"
RECORD = ".llamafleet-clients.json"  # what earlier runs saw
KEY_FILE = "llamafleet-{}.key"
MAX_OUTPUT = 8192


class Known(NamedTuple):
    servers: list[Server]
    gateways: list[GatewayEntry]


class ClientFiles(NamedTuple):
    """Texts by the name of their file."""

    secret: dict[str, str]
    public: dict[str, str]


class _Provider(TypedDict):
    npm: str
    name: str
    options: dict[str, str]
    models: dict[str, object]


class Keys:
    """Each server's key. Servers that share one share its file, which is named after the first."""

    def __init__(self, by_server: Mapping[tuple[str, str], str]) -> None:
        self._by_server = by_server
        self.files: dict[str, str] = {}
        for (node, instance), key in by_server.items():
            if key:
                self.files.setdefault(key, KEY_FILE.format(f"{quote(node, safe='')}+{instance}"))

    def of(self, server: Server) -> str:
        return self._by_server.get((server.node, server.instance), "")

    def file_of(self, server: Server) -> str | None:
        return self.files.get(self.of(server))


def listed_servers(node: str, address: str, settings: ServerSettings) -> list[Server]:
    """An instance as the inventory describes it: one server for each of its models."""
    models = listed_service(settings).endpoints
    return [server_of(node, address, settings.name, each)._replace(kind=each.kind, key_tags=()) for each in models]


def best_known(
    listed: Sequence[Server], gateway_hosts: Sequence[str], earlier: Known, now: Known, nodes: Collection[str] = ()
) -> Known:
    """All that the inventory lists or that answers, each as it was last seen. `nodes` are those of the inventory."""
    seen = {each.identity: each for each in [*earlier.servers, *now.servers] if each.context}
    servers = {}
    for described in listed:
        server = seen.get(described.identity, described)
        servers[server.identity] = server._replace(kind=server.kind or described.kind)
    # A node that did not answer in this run keeps what it had, even if its settings no longer describe that.
    answered = {each.node for each in now.servers}
    for server in [
        *now.servers,
        *(each for each in earlier.servers if each.node in nodes and each.node not in answered),
    ]:
        servers.setdefault(server.identity, server)
    gateways = {each.node: each for each in [*earlier.gateways, *now.gateways]}
    return Known(list(servers.values()), [gateways[host] for host in gateway_hosts if host in gateways])


def working_keys(fleet: Known, candidates: Mapping[str, Mapping[str, list[str]]]) -> Keys:
    """For each server, the first key of the inventory that it accepts, and its gateway too if one key does both."""
    chosen = {}
    for server in fleet.servers:
        of_node = candidates.get(server.node, {})
        keys = (
            [*of_node.get(server.instance, []), *(key for each in of_node.values() for key in each)]
            if server.keyed
            else [""]
        )
        keys = [key for key in keys if not server.key_tags or key_tag(key) in server.key_tags]
        if not keys:
            raise FleetError(
                f"The inventory has no key that {server.node}/{server.instance} accepts. Run site.yml for that node."
            )
        gates = [each.key_tags for each in fleet.gateways if each.key_tags and server.model in each.models]
        chosen[server.node, server.instance] = next(
            (x for x in keys if all(key_tag(x) in tags for tags in gates)), keys[0]
        )
    return Keys(chosen)


def recall(folder: Path) -> Known:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return Known(
            [Server(**each) for each in record["servers"]], [GatewayEntry(**each) for each in record["gateways"]]
        )
    except (OSError, ValueError, KeyError, TypeError):
        return Known([], [])


def render(folder: Path, fleet: Known, keys: Keys) -> ClientFiles:
    routes = routes_of(*fleet)
    record = {name: [each._asdict() for each in members] for name, members in fleet._asdict().items()}
    secret = {name: key for key, name in keys.files.items()}
    secret[RECORD] = json.dumps(record, indent=2) + "\n"  # it holds hashes of keys
    secret[ENV_FILE] = env_file(routes[0], keys)
    public = {
        "opencode.json": json.dumps(opencode(routes, keys, folder), indent=2, ensure_ascii=False) + "\n",
        "prometheus.yml": yaml.safe_dump(prometheus(fleet, keys), sort_keys=False),
        monitoring.RULES_FILE: yaml.safe_dump(monitoring.rules(), sort_keys=False, width=1000),
        monitoring.DASHBOARD_FILE: json.dumps(monitoring.dashboard(), indent=2) + "\n",
    }
    return ClientFiles(secret, public)


def env_file(route: Route, keys: Keys) -> str:
    # The SDKs refuse to start without a key, even for a server that wants none.
    values = {"OPENAI_BASE_URL": route.entry.url, "OPENAI_API_KEY": keys.of(route.server) or "none"}
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in values.items())


def opencode(routes: Sequence[Route], keys: Keys, folder: Path) -> dict[str, object]:
    names: dict[tuple[str, str | None], str] = {}
    providers: dict[str, _Provider] = {}
    default: dict[str, str] = {}
    for route in (each for each in routes if each.kind == "completion"):
        server, key_file = route.server, keys.file_of(route.server)
        name = f"llamafleet-{server.node}-{server.instance}".replace("/", "-") if names else "llamafleet"
        name = names.setdefault((route.entry.url, key_file), name)
        # Unlike {env:}, {file:} is escaped for JSON, so any key will do.
        options = {"baseURL": route.entry.url, **({"apiKey": f"{{file:{folder / key_file}}}"} if key_file else {})}
        provider = _Provider(
            npm="@ai-sdk/openai-compatible", name=f"llama.cpp on {route.entry.node}", options=options, models={}
        )
        # The answer comes out of the same context as the prompt.
        limit = {"context": route.context, "output": min(route.context // 4, MAX_OUTPUT)}
        models = providers.setdefault(name, provider)["models"]
        models[server.model] = {"name": server.model, "limit": limit}
        # Without small_model, OpenCode may ask a hosted model for its titles.
        default = default or dict.fromkeys(("model", "small_model"), f"{name}/{server.model}")
    return {"$schema": "https://opencode.ai/config.json", **default, "provider": providers}


def _unwoken(server: Server) -> dict[str, str]:
    return {"__param_model": server.model, "__param_autoload": "false"}


def prometheus(fleet: Known, keys: Keys) -> dict[str, object]:
    targets = [
        (
            "llamafleet-on-demand" if each.on_demand else "llamafleet",  # down while unloaded, which is no fault
            each.url,
            keys.file_of(each),
            {
                "node": each.node,
                "instance": each.instance,
                "model": each.model,
                **(_unwoken(each) if each.on_demand else {}),
            },
        )
        for each in fleet.servers
        if not each.node_only
    ]
    for gateway in fleet.gateways:
        behind = (keys.file_of(each) for each in fleet.servers if gateway.keyed and each.model in gateway.models)
        labels = {"node": gateway.node, "instance": "gateway"}
        targets.append(("llamafleet-gateway", gateway.url, next(filter(None, behind), None), labels))

    # A scrape job has one scheme and one key. The label keeps the servers together however many jobs they need.
    jobs: dict[tuple[str, str, str | None], list[object]] = {}
    for job, url, key_file, labels in targets:
        address = urlsplit(url)
        target = {"targets": [address.netloc], "labels": {"job": job, **labels}}
        jobs.setdefault((job, address.scheme, key_file), []).append(target)
    configs = [
        {
            "job_name": f"{job}-{number}",
            "scheme": scheme,
            **({"honor_labels": True} if job == "llamafleet-gateway" else {}),  # its figures of a server name that node
            **({"authorization": {"credentials_file": key_file}} if key_file else {}),
            "static_configs": static_configs,
        }
        for number, ((job, scheme, key_file), static_configs) in enumerate(jobs.items(), 1)
    ]
    return {"rule_files": [monitoring.RULES_FILE], "scrape_configs": configs}
