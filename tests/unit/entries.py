"""Servers and gateways as the clients' files know them."""

import json

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import (
    NO_KEY,
    Access,
    key_tag,
    read_access,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.client_settings import save_client_files
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.client_files import render
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.client_record import recall
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.clients import (
    GatewayEntry,
    Server,
    Target,
    gateway_of,
)
from unit.fleets import gateway


def server(node, model, keys=(), **more):
    """`keys` are those that its own port takes."""
    tags = [key_tag(key) for key in keys]
    found = Server(node, "default", model, f"http://{node}:8080/v1", bool(keys), False, 8192, "completion", tags)
    return found._replace(**more)


def entry(keys_by_server, node="g", names=None):
    """From pairs of a server and the keys that reach it. With none it is anonymous. `names` are by key."""
    names, known, grants = names or {}, {}, {}
    for own, keys in keys_by_server:
        known.update({key_tag(key): names.get(key, "") for key in keys})
        grants.setdefault(own.node, {})[own.instance] = frozenset([*map(key_tag, keys)] or [NO_KEY])
    targets = frozenset(Target(own.node, own.instance, own.model) for own, _keys in keys_by_server)
    access = Access(known, {}, grants, monitoring_key="s3cret-monitoring")
    return GatewayEntry(node, f"http://{node}:8000/v1", access, targets, targets)


def loopback_entry(node, running):
    """For a gateway of lab.gateway."""
    table = json.loads(running.table.read_text())
    state = {"routes": table["routes"], "access": read_access(table["access"])}
    return gateway_of(node, gateway(state, gateway_host="127.0.0.1", gateway_port=running.port))


def save(folder, fleet, keyring):
    texts = render(folder, fleet, keyring)
    save_client_files(folder, fleet, texts, recall(folder).written)
    return texts
