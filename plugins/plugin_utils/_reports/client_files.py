"""The files for clients and monitoring: the administrator's, and a folder for each named key."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import yaml

from ...module_utils._contracts.keys import key_tag
from . import client_formats as formats
from . import monitoring
from .client_keys import Keyring, Offer, folder_name, offers_for
from .client_record import Known
from .clients import KeyFiles, Route
from .scrapes import Scrape, prometheus, scrapes_of

KEY_FILES, SERVERS_KEY_FILES = "llamafleet-*.key", "llamafleet-*+*.key"
NAMED_KEYS = "named-keys"  # holds their folders


class ClientFiles(NamedTuple):
    """Texts by their paths in the output folder."""

    secret: dict[str, str]
    public: dict[str, str]
    env_files: dict[str, str]  # the key that each openai.env sets


def render(folder: Path, fleet: Known, keyring: Keyring) -> ClientFiles:
    offers, scrapes = offers_for(keyring.administrators, fleet), scrapes_of(fleet, keyring)
    key_files = _key_files(fleet, offers, scrapes)
    secret = {name: key for key, name in key_files.items()}
    public = {
        "prometheus.yml": yaml.safe_dump(prometheus(scrapes, key_files), sort_keys=False),
        monitoring.RULES_FILE: yaml.safe_dump(monitoring.rules(), sort_keys=False, width=1000),
        monitoring.DASHBOARD_FILE: json.dumps(monitoring.dashboard(), indent=2) + "\n",
    }
    env_files = {}
    if offers:
        secret[formats.OPENAI], env_files[formats.OPENAI] = formats.openai_env(offers[0]), offers[0].key
        public[formats.OPENCODE] = formats.opencode(offers, {key: str(folder / x) for key, x in key_files.items()})
    for name, keys in keyring.named.items():
        place = f"{NAMED_KEYS}/{folder_name(name)}"
        if own := offers_for(keys, fleet):
            secret.update({f"{place}/{file}": text for file, text in _own_files(name, own).items()})
            env_files[f"{place}/{formats.OPENAI}"] = own[0].key
    return ClientFiles(secret, public, env_files)


def key_files_of(route: Route, folder: Path, files: ClientFiles) -> KeyFiles:
    working = [name for name, key in files.env_files.items() if route.takes(key_tag(key))]
    if formats.OPENAI in working:
        return KeyFiles(env_file=str(folder / formats.OPENAI))
    return KeyFiles(named_env_files=[str(folder / name) for name in working])


def _own_files(name: str, offers: Sequence[Offer]) -> dict[str, str]:
    """They refer to nothing outside their folder, which goes to another machine."""
    key_files = _numbered((offer.key, "api") for offer in offers)
    texts = {formats.OPENAI: formats.openai_env(offers[0])}
    if chats := formats.chats_of(offers):
        texts[formats.ANTHROPIC] = formats.anthropic_env(chats[0])
        texts[formats.OPENCODE] = formats.opencode(chats, {key: f"./{file}" for key, file in key_files.items()})
        texts[formats.CLAUDE_CODE] = formats.claude_code(chats[0])
        texts[formats.CODEX] = formats.codex(chats[0])
    texts[formats.CONTINUE] = formats.continue_config(offers)
    texts["README.txt"] = formats.readme(name, offers, key_files, list(texts))
    return {**texts, **{file: key for key, file in key_files.items()}}


def _key_files(fleet: Known, offers: Sequence[Offer], scrapes: Sequence[Scrape]) -> dict[str, str]:
    """By key. Servers that share one share its file, which is named after the first."""
    uses = [(scrape.key, scrape.labels["node"], scrape.labels["instance"]) for scrape in scrapes]
    uses += [(key, route.server.node, route.server.instance) for route, key in offers]
    stems = [(gateway.access.monitoring_key, "llamafleet-monitoring") for gateway in fleet.gateways]
    stems += [(key, f"llamafleet-{quote(node, safe='')}+{instance}") for key, node, instance in uses]
    return _numbered(stems)


def _numbered(stems: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A file's name for each key, from its first stem. Further keys with the same stem get a number."""
    files: dict[str, str] = {}
    counts: dict[str, int] = {}
    for key, stem in stems:
        if key and key not in files:
            counts[stem] = counts.get(stem, 0) + 1
            files[key] = f"{stem}.key" if counts[stem] == 1 else f"{stem}+{counts[stem]}.key"
    return files
