"""Making a release's spec, and showing how two of them differ."""

from __future__ import annotations

import json
from collections.abc import Mapping

from ...module_utils._contracts.hardware import Hardware
from ...module_utils._contracts.recipe import engine_name
from ...module_utils._contracts.spec import LOAD_FLAGS, Spec, files_of
from .._memory.sizing import Tenant
from .._platforms.engine import describe
from .._settings.server_flags import Flags
from .._settings.typed import NodeSettings
from .result import Choice, Diff

# The keys of a spec that no flag shows, in the user's words.
_LABELS = {
    "keyed": "requiring an API key",
    "tls": "HTTPS",
    "gated": "serving behind a gateway",
    "other_names": "llama_alias",
    "hides_page": "hiding the chat page",
    "data_dir": "llama_data_dir",
    "environment": "the GPU's environment variables",
    "docker_flags": "Docker's options",
    "devices": "the GPUs in use",
    "shared_memory": "sharing memory with the GPU",
    "start_timeout": "llama_start_timeout",
    "stall_timeout": "llama_stall_timeout",
    "drain_timeout": "llama_drain_timeout",
}


def make_spec(tenant: Tenant, choice: Choice, hardware: Hardware, settings: NodeSettings) -> Spec:
    server, size, engine = tenant.server, tenant.load, choice.engine
    devices = tenant.placement.devices
    flags: Flags = {
        "--alias": server.alias,
        "--host": server.host,
        "--port": str(server.port),
        # Given a number of slots, the server divides the context among them.
        "--ctx-size": str(size.context * server.parallel),
        "--parallel": str(server.parallel),
        # A named device that is missing fails the start. Otherwise the server would quietly use the CPU.
        "--device": ",".join(devices) or "none",
        **({"--n-gpu-layers": str(size.gpu_layers)} if devices else {}),
        "--flash-attn": server.flash_attn,
        **({} if server.threads == "auto" else {"--threads": str(server.threads)}),
        "--fit": "off",  # it would resize by the memory that happens to be free at each start
        # A CPU repacks most quants, and a mapped file would stay in memory beside that copy.
        **({} if devices or LOAD_FLAGS & set(server.args) else {"--load-mode": "none"}),
        "--cache-ram": str(size.cache_ram),
        "--ctx-checkpoints": str(size.checkpoints),
        "--metrics": None,  # tells a busy server from an idle or a stuck one
        **({} if server.web_ui or settings.gated else {"--no-webui": None}),
        **size.batch_flags,
        **server.args,
    }
    spec: Spec = {
        "alias": server.alias,
        "host": server.host,
        "port": server.port,
        "keyed": bool(server.api_key),
        "tls": bool(server.tls_cert),
        "parallel": server.parallel,
        "gated": settings.gated,
        "data_dir": settings.data_dir,
        "engine": engine.recipe,
        "files": files_of(choice.pin, choice.side_pins),
        "flags": list(flags.items()),
        "environment": engine.environment,
        "docker_flags": engine.docker_flags,
        "devices": devices if size.gpu_layers != 0 else [],
        "shared_memory": hardware["memory"]["shared_with_gpu"],
        "start_timeout": server.start_timeout,
        "stall_timeout": server.stall_timeout,
        "drain_timeout": server.drain_timeout,
    }
    if server.other_names:
        spec["other_names"] = server.other_names
    if settings.gated and not server.web_ui:
        spec["hides_page"] = True
    return spec


def outline(spec: Spec) -> dict[str, str]:
    """A spec as people compare it: one line for each thing that can change."""
    recipe = spec["engine"]
    lines = {"engine": f"{describe(recipe)} ({engine_name(recipe)})"}
    for file in spec["files"]:
        known = f"{file['name']} ({(file['sha256'] or 'not fetched yet')[:16]})"
        lines[file["role"]] = f"{lines[file['role']]}, {known}" if file["role"] in lines else known
    lines.update({flag: "" if value is None else _shown(value) for flag, value in spec["flags"]})
    # Older builds spell this one in other flags, so it is not shown as a flag.
    lines = {"load mode" if key == "--load-mode" else key: value for key, value in lines.items()}
    return {**lines, **{label: _shown(dict(spec)[key]) for key, label in _LABELS.items() if key in spec}}


def differences(old: Spec, new: Spec) -> list[str]:
    before, after = outline(old), outline(new)
    changed = [key for key in {**after, **before} if before.get(key) != after.get(key)]
    return changed or ([] if old == new else ["the order of the flags"])


def diff(name: str, old: Spec | None, new: Spec) -> Diff:
    """For --diff."""
    return diff_of(f"the instance {name}", *(outline(spec) if spec else {} for spec in (old, new)))


def diff_of(header: str, old: Mapping[str, str], new: Mapping[str, str]) -> Diff:
    before, after = (
        "".join(f"{key}{' ' if key.startswith('-') else ': '}{value}\n" for key, value in lines.items())
        for lines in (old, new)
    )
    return {"before_header": header, "after_header": header, "before": before, "after": after}


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else json.dumps(value)
