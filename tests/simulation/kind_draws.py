"""Changes that leave something to the collection: what a model is for, an instance's port, or a model's name."""

from simulation.history import Run
from simulation.machines.origins import EMBEDDER, NAMESAKE, QUANTS, REPOSITORY, RERANKER

_CHAT_MODELS = [f"{REPOSITORY}:{quant}" for quant in QUANTS]
_RETRIEVAL = {"vectors": EMBEDDER, "ranks": RERANKER}
_ONE_MODEL = {"models": None, "instances": None}


def _site(*edits, **extra):
    return Run(edits=edits, extra=extra)


def _retrieval(author):
    """With no flag: alone, as an instance, or on demand."""
    node, name = author.node(), author.random.choice(sorted(_RETRIEVAL))
    own = {"alias": name, "model": _RETRIEVAL[name]}
    on_demand = {"models": {"smol": _CHAT_MODELS[0], **_RETRIEVAL}, "alias": None, "model": None, "instances": None}
    forms = [{**_ONE_MODEL, **own}, {"instances": {"default": {}, name: own}}, on_demand]
    yield _site((node, author.random.choice(forms)))
    if author.gateways and author.chance(0.4):  # the gateway does not read the node
        yield Run(limit=author.gateways)


def _free_ports(author):
    """Instances with no port come and go, in any order."""
    node = author.node()
    for _ in range(2):
        names = author.random.sample(["second", "third", "fourth"], author.random.randint(1, 3))
        siblings = {name: {"alias": name, "model": _CHAT_MODELS[0], "ctx_size": 512} for name in names}
        yield _site((node, {"instances": {"default": {}, **siblings}}), remove_instances=author.chance(0.8))


def _default_names(author):
    """Two quants and another publisher's model have one name by default."""
    for nodes in (author.nodes, author.some_nodes()):
        model = author.random.choice([*_CHAT_MODELS, NAMESAKE, NAMESAKE])
        yield _site(*((node, {**_ONE_MODEL, "alias": None, "model": model}) for node in nodes))


FEATURES = (_retrieval, _free_ports, _default_names)
