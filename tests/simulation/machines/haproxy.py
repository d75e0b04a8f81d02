"""The gateway. What a client gets is judged from the routes that it has loaded and the servers' readiness pages."""

import re
from pathlib import Path

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts import routes
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway import script
from simulation.errors import NotSimulated
from simulation.machines.host import Process
from simulation.machines.programs import Ended, program


class Gateway(Process):
    def load(self):
        configuration = Path(self.argv[-1]).read_text()
        self.edition = re.search(r"^  description (\S+)", configuration, re.MULTILINE)[1]
        self.address, self.port = "0.0.0.0", int(re.search(r"^  bind \S*:(\d+)", configuration, re.MULTILINE)[1])
        self.closed = set(re.findall(r"^  server (\S+) \S+ weight 0", configuration, re.MULTILINE))
        self.routes = files.load(routes.ROUTES)["routes"]
        self.is_listening = True
        self.pending = script.pending_models(self.routes)

    def healthy_server(self, route):
        try:
            server = self.host.site.connect(self.host, route["address"], route["port"])
        except OSError:
            return None
        return server if hasattr(server, "models") and (route["external"] or server.shows(route["model"])) else None

    def opens(self, route, key):
        if route["key_tags"]:
            return key_tag(key) in route["key_tags"]
        return route["anonymous"] or any(key_tag(key) in other["key_tags"] for other in self.routes)

    def answers(self, keys):
        """Each model, key and server with which a request succeeds."""
        for route in self.routes if self.is_listening else ():
            server = self.healthy_server(route)
            if server is None or route["server"] in self.closed:
                continue
            for model in server.models:
                if (route["reported"] or route["model"]) in model.names and server.can_answer(model):
                    yield from (
                        (route["model"], key, server) for key in keys if self.opens(route, key) and server.takes(key)
                    )

    def implied_model(self, key):
        """For a request that names none. A pending model does not count beside one that is established."""
        able = {route["model"] for route in self.routes if self.opens(route, key)}
        served = {route["model"] for route in self.routes if self.healthy_server(route)}
        established, started = able - self.pending, able & self.pending & served
        is_replaced = len(established) == 1 and established.isdisjoint(served)
        models = (started if is_replaced else None) or established or started or able
        return models.pop() if len(models) == 1 else None

    def tell(self, command):
        """Its administration socket."""
        if command == "show info":
            return f"description: {self.edition}\n"
        if command == "disable frontend fleet":
            self.is_listening = False
            return ""
        if command == "show sess all":
            return ""  # no request takes any time
        states = [(route, self.healthy_server(route) is not None) for route in self.routes]
        if command.startswith("show stat "):
            rows = [
                f"{route['server']},{'UP,Layer7 check passed' if up else 'DOWN,Layer4 timeout'}" for route, up in states
            ]
            return "\n".join(["svname,status,check_desc", *rows])
        if command == "show servers state":
            return "\n".join(
                f"0 {route['backend']} 0 {route['server']} {route['address']} {2 * up}{' 0' * 12} {route['port']} -"
                for route, up in states
            )
        raise NotSimulated(f"HAProxy's command {command}")


def _problem(path):
    if not Path(path).exists():
        return f"Cannot open configuration file {path}"
    script = re.search(r"lua-load (\S+)", Path(path).read_text())[1]
    return None if Path(script).exists() else f"error in Lua file '{script}': cannot open it"


@program("haproxy")
def _haproxy(call):
    if "-v" in call.argv:
        return Ended(output="HAProxy version 2.8.5")
    if problem := _problem(call.argv[-1]):
        return Ended(1, problem)
    if "-c" in call.argv:
        return Ended()
    process = (Gateway if call.argv[-1] == str(routes.CONFIG) else Process)(call.host, call.argv, call.unit.name)
    if isinstance(process, Gateway):
        process.load()
    call.host.add(process)
    return Ended(process=process)


@program("kill")
def _reload(call):
    """With a bad configuration, the old process goes on."""
    process = call.unit.process
    if isinstance(process, Gateway) and not _problem(process.argv[-1]):
        process.load()
    return Ended()
