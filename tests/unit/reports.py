"""Makes a support.json, and replays one."""

import dataclasses
import json
from datetime import datetime, timezone

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.hosts import Node
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.node_keys import with_node_keys
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports import private, scrub, support, support_node
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.scope import NODE_ROLES, scope_of
from unit import nodes, states

ADDRESSES = {scrub.LOOPBACK: "127.0.0.1", scrub.ANY_ADDRESS: "::", "<address>": "192.0.2.10"}


def document_for(name, variables, state, **changes):
    """Of a fleet of one node, as it comes back from the file."""
    node = states.node(variables, state)
    inventory = private.Inventory({name: ""}, {name: nodes.MINIMAL | (variables or {})}, {name: node.settings})
    fleet, time = Fleet({name: node}, purpose="inspect"), datetime(2027, 1, 1, tzinfo=timezone.utc)
    sources = support.Sources([name], fleet, {}, {}, inventory, {}, time)
    return json.loads(json.dumps(support.document_of(sources._replace(**changes))))


def replay(document):
    """The `plan` of each node that was read, as for a first install with its hardware, settings and models."""
    assert document["format"] == support.FORMAT
    gated = any(host["is_gateway"] for host in document["hosts"])
    read = {host["name"]: _node(host, gated) for host in document["hosts"] if "hardware" in host}
    plan, scrubber = plan_fleet(Fleet(read, purpose="inspect")), scrub.Scrubber({})
    return {name: support_node.plan_of_node(plan.nodes[name], scrubber) for name in read}


def _node(host, gated):
    written = json.dumps(host["settings"])
    for stand_in, address in ADDRESSES.items():
        written = written.replace(stand_in, address)
    settings, reader = nodes.read(json.loads(written))
    settings = dataclasses.replace(settings, gated=gated, is_gateway=host["is_gateway"])
    lookups = {
        asset.key: resolution
        for server in settings.instances
        for asset in server.assets
        if (resolution := host["files"][server.name].get(asset.place or "model"))
    }
    state = _state(host, settings)
    node = Node(host["name"], settings, state, scope_of(NODE_ROLES), reader.mistakes, reader.warnings, lookups)
    return with_node_keys(node, "around")


def _state(host, settings):
    state = states.bare(instances=[server.name for server in settings.instances])
    for name, instance in state["instances"].items():
        instance.update(host["state"]["instances"][name])
    workers = [worker for server in settings.instances for worker in server.workers]
    links = {name: {"head": "192.0.2.10", "worker": f"192.0.2.{number}"} for number, name in enumerate(workers, 11)}
    hardware = state["hardware"] | host["hardware"]  # an old report lacks what detection has learned since
    return state | host["state"] | {"instances": state["instances"], "links": links, "hardware": hardware}
