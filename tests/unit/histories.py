"""A fleet in memory that the real planner drives, step by step as the playbooks do, through random histories."""

import copy
import dataclasses
import functools
from typing import NamedTuple

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.routes import sign
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.spec import returning_spec
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import Fleet, plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.rollout import held_back, ready_batches
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.files import configured
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import (
    accepted_keys,
    route_to,
    routes_to,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.endpoints import listed_endpoint
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import (
    Progress,
    note_outcome,
    outcome_of,
)
from unit import fleets, nodes, states

NODES, ALIASES, KEYS = ("a", "b", "c"), ("smol", "second", "third"), ("key-1", "key-2", "key-3")
PORTS = {"default": (8080, 8090), "other": (8081, 8091)}
MODELS = ("lab/tiny-GGUF:F16", "lab/tiny-GGUF:Q8_0")


class Run(NamedTuple):
    """One run, and all that goes wrong in it."""

    wishes: dict  # node -> variables
    rollback: bool = False
    left_out: tuple = ()  # by --limit
    unreachable: tuple = ()
    failing: tuple = ()  # (host, step)
    steps: int = 100  # after which the controller is lost


class Server(NamedTuple):
    order: dict
    keys: list
    previous: "Server | None" = None
    rejected: "Server | None" = None

    @property
    def spec(self):
        return self.order["spec"]


def first_run():
    def usual(alias, key):
        return {"llama_instances": {"default": {"llama_alias": alias, "llama_port": 8080}}, "llama_api_key": [key]}

    return Run({"a": usual("smol", "key-1"), "b": usual("second", "key-2"), "c": usual("smol", "key-1")})


def next_run(last, random):
    wishes = copy.deepcopy(last.wishes)
    for node in random.sample(NODES, random.randint(0, 3)):
        _edit(wishes[node], random)
    hosts = (*NODES, "gate")
    faults = [(node, step) for node in NODES for step in ("stage", "trial", "firewall", "ssh")]
    return Run(
        wishes,
        rollback=random.random() < 0.15,
        left_out=tuple(host for host in hosts if random.random() < 0.12),
        unreachable=tuple(host for host in hosts if random.random() < 0.08),
        failing=tuple(each for each in [*faults, ("gate", "before")] if random.random() < 0.06),
        steps=random.randint(0, 6) if random.random() < 0.25 else 100,
    )


def _edit(wish, random):
    instances = wish["llama_instances"]
    name = random.choice(sorted(instances))
    wish.update(llama_model=MODELS[0], llama_force=random.random() < 0.7)
    match random.choice(["model", "typo", "alias", "alias", "port", "keys", "instances"]):
        case "model":
            wish.update(llama_model=random.choice(MODELS), llama_parallel=random.randint(1, 3))
        case "typo":
            wish["llama_model"] = "typo"
        case "alias":
            instances[name]["llama_alias"] = random.choice(ALIASES)
        case "port":
            instances[name]["llama_port"] = random.choice(PORTS[name])
        case "keys":
            wish.update(
                llama_api_key=random.sample(KEYS, random.randint(1, 2)), llama_replace_keys=random.random() < 0.6
            )
        case "instances":
            if not instances.pop("other", None):
                instances["other"] = {"llama_alias": random.choice(ALIASES), "llama_port": 8081}
            wish["llama_remove_instances"] = random.random() < 0.6


@functools.cache
def _serving():
    return states.serving(gated=True)


class World:
    def __init__(self):
        self.servers = {node: {} for node in NODES}
        self.gateway = fleets.gateway(nodes=NODES)
        self.announced = set()  # the models for which the plan has warned of a gap
        self.unfinished = set()  # the nodes of which the gateway was not told how their last switch ended
        self.planned = set()  # the models that the nodes which go on are to serve

    def served(self):
        """Pairs of a model and a key."""
        return {
            (x.spec["model"]["alias"], key) for node in self.servers.values() for x in node.values() for key in x.keys
        }

    def models(self):
        return {model for model, _key in self.served()}

    def routed(self):
        """Those that a client of the gateway gets an answer to."""
        routes = self.gateway.state["routes"]
        return {
            (route["model"], key)
            for route in routes
            if (server := self._at(route)) and server.spec["model"]["alias"] == route["model"]
            for key in server.keys
            if key_tag(key) in accepted_keys(routes)
        }

    def _at(self, route):
        return next((x for x in self.servers[route["node"]].values() if x.spec["port"] == route["port"]), None)

    def steps(self, run):
        """Yield after each step the node whose change has succeeded in it, if any. The last step yields "end"."""
        present = [host for host in (*NODES, "gate") if host not in (*run.left_out, *run.unreachable)]
        read = {node: self._read(node, run.wishes[node]) for node in NODES if node in present}
        gateways = {"gate": self._read_gateway(run)} if "gate" in present else {}
        absent = [] if gateways else ["gate"]
        lost, skipped = ([], absent) if "gate" in run.left_out else (absent, [])
        plan = plan_fleet(Fleet(read, gateways, run.rollback, lost, skipped))
        self.announced = {model for models in plan.rollout.order.gaps.values() for model in models}
        self.planned = {x for each in plan.nodes.values() if not each.problems for x in each.will_serve}
        progress = {node: Progress() for node in read}

        def update_gateway(settled):
            outcomes = {node: outcome_of(plan.nodes[node], progress[node], settled=settled) for node in read}
            self.gateway = configured(gateways["gate"], routes_to(outcomes, "gate", plan.gateways["gate"].kept))
            self.unfinished -= set(read)
            self.unfinished |= {x for x in read if progress[x].uncertain or (progress[x].staged and not settled)}

        for node in (node for batch in plan.rollout.order.batches for node in batch):
            if (node, "stage") in run.failing:
                progress[node].failure = "failed"
            else:
                note_outcome(progress[node], "release", {"releases": {}, "builds": {}})
        ready = bool(plan.rollout.gateways) and ("gate", "before") not in run.failing
        if ready:
            update_gateway(settled=False)
        yield None
        held = held_back(plan.rollout, progress, [] if ready else plan.rollout.gateways)
        for batch in ready_batches(plan.rollout, progress, held):
            for node in batch:
                yield node if self._switch(node, plan.nodes[node], read[node], progress[node], run, ready) else None
            if any(progress[node].failure for node in batch):
                break
        if ready:
            update_gateway(settled=True)
            yield "end"

    def _switch(self, node, plan, read, progress, run, through_gateway):
        before, after = self.servers[node], dict(self.servers[node])
        keys = {server.name: server.api_key for server in read.settings.instances}
        for order in plan.work.get("releases", []):
            old = before.get(order["instance"])
            same = old and old.spec == order["spec"]
            new = Server(order, keys[order["instance"]], old)
            after[order["instance"]] = old._replace(keys=new.keys) if same else new
        for name in plan.work.get("previous", []):
            old = before[name]
            order = {**old.previous.order, "spec": returning_spec(old.spec, old.previous.spec)}
            after[name] = Server(order, old.keys, rejected=old)
        for name in plan.work["switch"].get("remove", []):
            del after[name]
        new_ports = {x.spec["port"] for x in after.values()} - {x.spec["port"] for x in before.values()}
        unreached = through_gateway and new_ports and (node, "firewall") in run.failing
        if unreached or (node, "trial") in run.failing:  # the node goes back as a whole
            note_outcome(progress, "settle" if unreached else "switch", {"error": "failed", "error_kind": "failed"})
            progress.failure = "failed"
            return False
        self.servers[node] = after
        if (node, "ssh") in run.failing:  # its job goes on without the controller
            progress.uncertain, progress.failure = True, "unreachable"
        else:
            note_outcome(progress, "switch", {"replaced": []})
        return True

    def _read(self, node, wish):
        usual, wanted = _serving(), wish["llama_api_key"]
        state = {**usual, "instances": states.bare(instances=wish["llama_instances"])["instances"]}

        def release(server):
            return server and {
                **usual["instances"]["default"]["release"],
                **{name: server.order[name] for name in ("spec", "pin", "memory")},
                "key_tags": list(map(key_tag, server.keys)),
                "other_secrets": [] if server.keys == wanted else ["keys"],
                "locks_out": set(server.keys).isdisjoint(wanted),
            }

        for name, server in self.servers[node].items():
            links = {"release": server, "previous": server.previous, "rejected": server.rejected}
            found = {link: release(each) for link, each in links.items()}
            state["instances"][name] = {**usual["instances"]["default"], **found}
        return states.node(wish, state, gated=True, address=node)

    def _read_gateway(self, run):
        listed, sightings = [], {}
        outside = [node for node in NODES if node in (*run.left_out, *run.unreachable)]
        for node in (node for node in outside if node in run.left_out):
            servers = nodes.read(nodes.MINIMAL | run.wishes[node])[0].instances
            listed += [route_to(node, node, listed_endpoint(x), is_gateway=False) for x in servers if x.model]
        for route in (each for each in [*self.gateway.state["routes"], *listed] if each["node"] in run.left_out):
            server, keys = self._at(route), run.wishes[route["node"]]["llama_api_key"]
            accepted = [key in server.keys for key in keys] if server else []
            sightings[route["server"]] = {"page": server and sign(server.spec["model"]["alias"]), "accepted": accepted}
        state = {**self.gateway.state, "sightings": sightings}
        return dataclasses.replace(self.gateway, state=state, listed=listed, only_routes=run.rollback)
