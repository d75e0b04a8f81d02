from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.haproxy import render
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import distinct, route_to
from lab import run
from unit.states import ENDPOINT


def test_haproxy_loads_the_configuration_of_200_nodes():
    aliases = ["plain", "a 'b' \"c\" $(d) %[e] #f \\ é"]
    servers = [ENDPOINT._replace(alias=aliases[n % 2], port=20000 + n) for n in range(200)]
    routes = distinct(route_to(f"node-{n}", "127.0.0.1", server, is_gateway=False) for n, server in enumerate(servers))
    config, _ = render(routes, {"host": "", "port": 8001, "tls": False}, "", [key_tag(f"key-{n}") for n in range(200)])
    assert config.count("\n  server node-") == 200
    assert "is valid" in run("lab-c", "cat > /tmp/large.cfg && haproxy -c -V -f /tmp/large.cfg", input=config)
