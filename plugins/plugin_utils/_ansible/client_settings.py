"""Write the files for clients, Prometheus and Grafana."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ...module_utils._base.errors import FleetError
from .._gateway.orders import has_key_mistake
from .._plan.outcome import NodeOutcome
from .._reports.client_files import KEY_FILES, NAMED_KEYS, SERVERS_KEY_FILES, ClientFiles, key_files_of, render
from .._reports.client_formats import OPENAI
from .._reports.client_keys import keyring_of, require_known_keys
from .._reports.client_record import RECORD, Known, Record, best_known, listed_servers, recall, record_text
from .._reports.clients import GatewayEntry, KeyFiles, Route, Server
from .._settings.typed import ServerSettings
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
) -> KeyFiles:
    """Write the clients' files, and return those that hold a key of the route shown."""
    folder = action.output_dir().absolute()
    earlier = recall(folder)
    recorded, in_run = {server.node for server in earlier.fleet.servers}, set(action.nodes())
    names = [name for name in action.members(recorded) if name in in_run or name in recorded]
    listed: list[Server] = []
    instances: list[ServerSettings] = []
    mistaken, stopped = set(), set()
    for name in names:
        node = NODES.get(name) or action.listed(name)
        servers = [server for server in node.settings.instances if server.names_its_models]
        if name in read:
            servers = [x for x in servers if any(y.installed and y.instance == x.name for y in read[name].servers)]
        listed += [x for each in servers for x in listed_servers(name, node.address, each, bool(gateway_hosts))]
        instances += node.settings.instances
        stopped |= {(name, server.name) for server in node.settings.instances if server.state == "stopped"}
        if has_key_mistake(node.mistakes):
            mistaken.add(name)
    fleet = best_known(listed, gateway_hosts, earlier.fleet, Known(servers_now, gateways_now), set(names))
    # Prometheus would report the stopped ones as down.
    fleet = fleet._replace(servers=[x for x in fleet.servers if (x.node, x.instance) not in stopped])
    keyring = keyring_of(instances)
    try:
        _require_readable_keys(fleet, mistaken)
        require_known_keys(fleet, keyring)
    except FleetError as error:
        action._display.warning(f"The client settings were not written. {error}")
        return KeyFiles()
    texts = render(folder, fleet, keyring)
    save_client_files(folder, fleet, texts, earlier.written)
    has_folders = any(name.startswith(f"{NAMED_KEYS}/") for name in texts.secret)
    folders = f", with a folder for each person in {NAMED_KEYS}/" if has_folders else ""
    action._display.display(f"Files:   {folder}, for clients and monitoring{folders}")
    return key_files_of(shown, folder, texts)


def _require_readable_keys(fleet: Known, mistaken: set[str]) -> None:
    """A key that cannot be read is not revoked, so its files must stay."""
    for server in fleet.servers:
        if server.context and server.node in mistaken:
            raise FleetError(f"The keys of {server.node} are not known until its settings are corrected.")


def save_client_files(folder: Path, fleet: Known, texts: ClientFiles, written_before: Iterable[str]) -> None:
    """The record is written between the removals and the new files, so that it lists ours after any interruption."""
    written = {**texts.secret, **texts.public}
    key_file.keep_out_of_git(folder, [OPENAI, RECORD, KEY_FILES])
    with _naming_the_setting():
        for name in sorted({*written_before, *(path.name for path in folder.glob(SERVERS_KEY_FILES))} - set(written)):
            _remove(folder, name)
        _update(folder / RECORD, record_text(Record(fleet, list(written))), secret=True)
        if own_folders := {(folder / name).parent for name in written} - {folder}:
            _make_private(folder / NAMED_KEYS)
            key_file.keep_out_of_git(folder / NAMED_KEYS, ["*"])  # the output folder's own list may be an older one
        for own_folder in own_folders:
            _make_private(own_folder)
        for name, text in written.items():
            _update(folder / name, text, secret=name in texts.secret)


def _remove(folder: Path, name: str) -> None:
    path = folder / name
    if path.is_file():
        path.unlink()
    if path.parent != folder:
        with contextlib.suppress(OSError):  # it has more files, of ours or of the user's
            path.parent.rmdir()


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)


def _update(path: Path, text: str, secret: bool) -> None:
    same = path.is_file() and path.read_bytes() == text.encode(errors="replace")
    if not same or (secret and path.stat().st_mode & 0o077):
        save(path, text, 0o600 if secret else 0o644)


@contextlib.contextmanager
def _naming_the_setting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FleetError(
            f"Cannot change {error.filename} ({error.strerror}). Choose another llama_output_dir."
        ) from None
