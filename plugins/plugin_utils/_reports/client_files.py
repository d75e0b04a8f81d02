"""Settings for OpenCode, OpenAI's SDKs and Prometheus, for the whole inventory whatever part of it a run saw."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict
from urllib.parse import quote, urlsplit

import yaml

from .._plan.endpoints import listed_endpoint
from .._settings.reader import ServerSettings
from .._settings.values import is_false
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


def listed_server(node: str, address: str, settings: ServerSettings) -> Server:
    """A server as the inventory describes it."""
    on = [flag for flag, value in settings.args.items() if value is None or not is_false(value)]
    kind = "rerank" if "--rerank" in on else "embedding" if "--embeddings" in on else "completion"
    return server_of(node, address, settings.name, listed_endpoint(settings))._replace(kind=kind)


def best_known(listed: Sequence[Server], gateway_hosts: Sequence[str], earlier: Known, now: Known) -> Known:
    """All that the inventory lists, each as it was last seen."""
    seen = {(each.node, each.instance): each for each in [*earlier.servers, *now.servers] if each.context}
    servers = []
    for described in listed:
        server = seen.get((described.node, described.instance), described)
        servers.append(server._replace(kind=server.kind or described.kind))
    gateways = {each.node: each for each in [*earlier.gateways, *now.gateways]}
    return Known(servers, [gateways[host] for host in gateway_hosts if host in gateways])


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
    secret[ENV_FILE] = env_file(routes[0], keys)
    public = {
        "opencode.json": json.dumps(opencode(routes, keys, folder), indent=2, ensure_ascii=False) + "\n",
        "prometheus.yml": yaml.safe_dump(prometheus(fleet, keys), sort_keys=False),
        RECORD: json.dumps(record, indent=2) + "\n",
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


def prometheus(fleet: Known, keys: Keys) -> dict[str, object]:
    targets = [
        (
            "llamafleet",
            each.url,
            keys.file_of(each),
            {"node": each.node, "instance": each.instance, "model": each.model},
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
            **({"authorization": {"credentials_file": key_file}} if key_file else {}),
            "static_configs": static_configs,
        }
        for number, ((job, scheme, key_file), static_configs) in enumerate(jobs.items(), 1)
    ]
    return {"scrape_configs": configs}
