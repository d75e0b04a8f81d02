"""Write the files for clients, Prometheus and Grafana."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...module_utils._base.errors import FleetError
from .._plan.outcome import NodeOutcome
from .._reports import client_files
from .._reports.client_files import ENV_FILE, KEY_FILE, RECORD, ClientFiles, Known
from .._reports.clients import GatewayEntry, Route, Server, routes_of
from . import key_file
from .action import FleetAction
from .output import save
from .run import NODES


def save_client_settings(
    action: FleetAction,
    gateway_hosts: list[str],
    servers_now: list[Server],
    gateways_now: list[GatewayEntry],
    shown: Route,
    read: Mapping[str, NodeOutcome],
) -> str | None:
    """Write the clients' files, and return the env file if its key is that of the route shown."""
    now = Known(servers_now, gateways_now)
    folder = action.output_dir().absolute()
    earlier, listed, candidates = client_files.recall(folder), [], {}
    stopped = set()  # Prometheus would report them as down
    recorded, in_run = {server.node for server in earlier.servers}, set(action.nodes())
    for name in (name for name in action.members(recorded) if name in in_run or name in recorded):
        node = NODES.get(name) or action.listed(name)
        servers = [server for server in node.settings.instances if server.names_its_models]
        if name in read:
            servers = [x for x in servers if any(y.installed and y.instance == x.name for y in read[name].servers)]
        stopped |= {(name, server.name) for server in node.settings.instances if server.state == "stopped"}
        listed += [x for each in servers for x in client_files.listed_servers(name, node.address, each)]
        candidates[name] = {server.name: server.api_key for server in node.settings.instances}
    fleet = client_files.best_known(listed, gateway_hosts, earlier, now, candidates)
    fleet = fleet._replace(servers=[x for x in fleet.servers if (x.node, x.instance) not in stopped])
    try:
        keys = client_files.working_keys(fleet, candidates)
    except FleetError as error:
        action._display.warning(f"The client settings were not written. {error}")
        return None
    routes = routes_of(*fleet)
    save_client_files(folder, client_files.render(folder, fleet, keys))
    action._display.display(f"Files:   {folder}, for clients and monitoring")
    return str(folder / client_files.ENV_FILE) if keys.of(routes[0].server) == keys.of(shown.server) else None


def save_client_files(folder: Path, texts: ClientFiles) -> None:
    key_file.keep_out_of_git(folder, [ENV_FILE, RECORD, KEY_FILE.format("*")])
    for name, text in {**texts.secret, **texts.public}.items():
        path, secret = folder / name, name in texts.secret
        same = path.is_file() and path.read_bytes() == text.encode()
        if not same or (secret and path.stat().st_mode & 0o077):
            save(path, text, 0o600 if secret else 0o644)
    for path in folder.glob(KEY_FILE.format("*+*")):
        if path.name not in texts.secret:
            path.unlink()
