"""A node's state as the read returns it, and its plan."""

import hashlib

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.recipe import engine_name
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan import node_files
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.deploy import make_plan
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._platforms.toolchain import runtime_packages
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.role_data import UNITS
from unit import boards, nodes

HEADER = {
    "architecture": "llama",
    "name": "small",
    "metadata": {
        "context_length": 131072,
        "block_count": 28,
        "embedding_length": 3072,
        "feed_forward_length": 8192,
        "attention.head_count": 24,
        "attention.head_count_kv": 8,
    },
    "vocab_size": 128256,
    "has_chat_template": True,
    "split_count": 1,
    "tensor_bytes": 2 * 10**9,
    "input_bytes": 323 * 10**6,
    "output_bytes": 323 * 10**6,
    "tied_output": True,
    "min_size": 2 * 10**9,
}


def resolution(header=HEADER, alternatives=(), projector_size=None):
    sizes = {"model": header["tensor_bytes"], **({"mmproj": projector_size} if projector_size else {})}
    files = [
        {"role": role, "name": f"{role}.gguf", "size": size, "sha256": role * 8, "revision": "c1", "location": role}
        for role, size in sizes.items()
    ]
    return {"files": files, "header": header, "alternatives": list(alternatives)}


def bare(board="cpu", instances=("default",), **changes):
    absent = {"release": None, "probe": None, "enabled": False, "active": False, "invocation": "", "problem": ""}
    absent |= {"previous": None, "rejected": None}
    return {
        "hardware": boards.hardware(board),
        "python": "/usr/bin/python3",
        "packages": "",
        "groups": None,
        "unsafe_folders": ["/var/lib/llamafleet"],
        "foreign_folders": [],
        "installed": dict.fromkeys(node_files.PATHS),
        "docker": {"installed": False, "running": False, "nvidia_runtime": False},
        "engines": {},
        "models": {},
        "pins": [],
        "tuning": None,
        "compiling": False,
        "instances": {name: {**absent, "port_owner": None, "engine_fingerprint": "f"} for name in instances},
        **changes,
    }


def idle(state):
    """With no other program in its memory."""
    state["hardware"]["memory"]["available"] = state["hardware"]["memory"]["total"]
    return state


def serving(variables=None, board="cpu", found=None):
    """The state after a run with these variables."""
    state = bare(board, list((variables or {}).get("llama_instances", ["default"])))
    work = plan(variables, state, found).work
    installed = {str(layout.UNITS / name): text.encode() for name, text in UNITS.items()}
    installed[str(layout.AGENT)] = node_files.agent(state["python"])
    state.update(
        packages=" ".join([*work.get("packages", []), *runtime_packages(state["hardware"], "cuda"), "libssl3"]),
        groups=list(state["hardware"]["groups"]),
        unsafe_folders=[],
        installed={path: hashlib.sha256(content).hexdigest() for path, content in installed.items()},
        docker={"installed": True, "running": True, "nvidia_runtime": True},
    )
    for order in work["releases"]:
        spec, pin = order["spec"], {**order["pin"], "outdated": False}
        state["engines"][engine_name(spec["engine"])] = True
        state["models"].update({file["sha256"]: True for file in spec["files"]})
        health = {"untouched": True, "stale": False, "other_secrets": [], "locks_out": False}
        release = {"name": "r1", "spec": spec, "pin": pin, "memory": order["memory"], **health}
        probe = {"model": spec["alias"]}
        state["instances"][order["instance"]].update(release=release, probe=probe, enabled=True, active=True)
    return state


def plan(variables, state, found=None):
    return make_plan(nodes.settings(variables), state, lambda *_: found or resolution())


def flags(planned, instance=0):
    return dict(planned.work["releases"][instance]["spec"]["flags"])
