"""Gateways as they are read."""

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.routes import FILES
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.files import configured
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.host import Gateway
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import distinct, route_to
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.result import running_instances
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.typed import GatewaySettings
from unit.states import agents


def gateway(state=None, nodes=("orin",), **settings):
    bare = {"agents": agents(), "has_instances": False, "haproxy": [2, 6], "haproxy_offered": None, "enabled": False}
    bare |= {"installed": dict.fromkeys(map(str, FILES)), "running": None, "listener": None, "moved": []}
    bare |= {
        "memory": 8 * 2**30,
        "key_limits": {},
        "routes": [],
        "statuses": {},
        "port_owner": None,
    }
    bare |= {
        "can_listen": True,
        "invocation": "its-start",
        "machine": "its-id",
        "certificate": "",
        "full_disks": [],
        "sightings": {},
    }
    bare |= {"status_seconds": {}, "stopped_seconds": None, "disks": []}
    usual = {"gateway_host": "", "gateway_port": 8000, "tls_cert": "", "tls_key": "", "replace_keys": False}
    usual["key_limits"] = {}
    return Gateway("gate.example", GatewaySettings(**usual | settings), bare | (state or {}), nodes)


def running_gateway(routes, nodes=("orin",)):
    return configured(gateway(nodes=nodes), routes)


def gateway_of(nodes):
    """One that routes to what these nodes run."""
    routes = [
        route_to(name, node.address, endpoint, is_gateway=False)
        for name, node in nodes.items()
        for instance in running_instances(node).values()
        for endpoint in instance.running.endpoints
    ]
    return running_gateway(distinct(routes), list(nodes))
