"""The Lua script that HAProxy runs: the role's modules, with the fleet's routes, keys and limits as data."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...module_utils._contracts.preset import section_of
from ...module_utils._contracts.routes import KeyLimit, Route
from .._memory.gateway import MAX_BODY, QUEUE_MEMORY, SMALL_BODY, large_bodies
from .._settings.role_data import ROLES
from .haproxy import QUESTIONS_SOCKET
from .routes import is_closed, key_names

QUEUE_LENGTH = 512
LARGE_QUEUE_LENGTH = 64
QUEUE_SECONDS = 600  # as long as OpenAI's and Anthropic's clients wait
MAX_NESTING = 1000
MODULES = {path.stem: path.read_text() for path in sorted((ROLES / "gateway/files/lua").iterdir())}


def render(routes: Sequence[Route], key_limits: Mapping[str, KeyLimit], memory: int) -> str:
    """`memory` is the host's."""
    return _script("main", {**_settings(routes, key_limits), **_of_bodies(memory)})


def render_reader(memory: int) -> str:
    return _script("reader", _of_bodies(memory))


def _script(entry: str, settings: Mapping[str, object]) -> str:
    """One file, so that a configuration and its script change together."""
    data = json.dumps(settings, sort_keys=True, ensure_ascii=False).encode()
    escaped = re.sub(rb"""[^\w ,:"{}\[\]/.-]""", lambda found: b"\\%03d" % found[0][0], data).decode()
    modules = {**MODULES, "settings": f"return '{escaped}'\n"}
    loaders = "".join(f'package.preload["{name}"] = function()\n{text}end\n\n' for name, text in modules.items())
    return f'-- Managed by llamafleet.llamacpp.\n{loaders}require("{entry}")\n'


def _of_bodies(memory: int) -> dict[str, object]:
    return {"max_body": MAX_BODY, "max_nesting": MAX_NESTING, "large_bodies": large_bodies(memory)}


def _settings(routes: Sequence[Route], key_limits: Mapping[str, KeyLimit]) -> dict[str, object]:
    by_model = defaultdict(list)
    for route in routes:
        by_model[route["model"]].append(route)
    key_sets = sorted({tuple(route["key_tags"]) for route in routes})
    names = names_of(routes)
    pending = pending_models(routes)
    models = [
        {
            "names": names[model],
            "kind": min(own, key=is_closed)["kind"],
            "pending": model in pending,
            "servers": [_server(route, key_sets) for route in own],
        }
        for model, own in by_model.items()
    ]
    return {
        "models": models,
        "other_cases": _other_cases(names),
        "open": any(route["anonymous"] for route in routes),
        "key_names": {tag: name or "unnamed" for tag, name in key_names(routes).items()},
        "key_sets": [dict.fromkeys(tags, True) for tags in key_sets],
        "key_limits": key_limits,
        "queue_length": QUEUE_LENGTH,
        "queue_seconds": QUEUE_SECONDS,
        "queue_memory": QUEUE_MEMORY,
        "large_queue_length": LARGE_QUEUE_LENGTH,
        "small_body": SMALL_BODY,
        "questions_socket": str(QUESTIONS_SOCKET),
    }


def _server(route: Route, key_sets: list[tuple[str, ...]]) -> dict[str, object]:
    keyed = not route["keyless"] and not route["anonymous"]
    on_demand = {
        "router": f"{route['address']} {route['port']}",
        "names": dict.fromkeys([route["model"], *route["other_names"]], True),
        "id": section_of(route["model"]),
        "context": route["context"],
    }
    return {
        "name": route["server"],
        "backend": route["backend"],
        "node": route["node"],
        "slots": route["slots"],
        "key_set": key_sets.index(tuple(route["key_tags"])) + 1 if keyed else 0,
        "anonymous": route["anonymous"],
        "resting": route["resting"],
        "closed": is_closed(route),
        **({"reported": route["reported"]} if route["reported"] else {}),
        **({"on_demand": on_demand} if route["on_demand"] else {}),
    }


def pending_models(routes: Sequence[Route]) -> set[str]:
    """The models that must not yet count as one more, for a client that names none.

    These are the ones that no server has yet, and the new name in a rename that an earlier run left half done.
    """
    established = [route for route in routes if not route["pending"]]
    successors = {
        (route["node"], route["port"]): route["model"]
        for route in routes
        if route["pending"] and not route["on_demand"]
    }
    replaced_by = defaultdict(set)
    for route in established:
        replaced_by[route["model"]].add(successors.get((route["node"], route["port"]), route["model"]))
    pending = {route["model"] for route in routes} - set(replaced_by)
    for model, following in replaced_by.items():
        if model not in following:
            pending |= following
    return pending


def names_of(routes: Sequence[Route]) -> dict[str, list[str]]:
    """Each model's names, the main one first. A name that two models have while it moves goes to the first."""
    names = {route["model"]: [route["model"]] for route in routes}
    taken = set(names)
    for route in routes:
        names[route["model"]] += [name for name in route["other_names"] if name not in taken]
        taken.update(route["other_names"])
    return names


def _other_cases(names: Mapping[str, list[str]]) -> dict[str, str]:
    """The spellings that mean only one model, in the lower case that Lua gives them: it knows only ASCII's."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for model, own in names.items():
        for name in own:
            for spelling in (name, name.lower(), name.upper()):
                found[spelling.encode().lower().decode()].setdefault(model, name)
    return {spelling: next(iter(each.values())) for spelling, each in found.items() if len(each) == 1}
