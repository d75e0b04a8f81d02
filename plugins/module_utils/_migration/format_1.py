"""All that the collection knows of what its releases 0.1.0 and 0.2.0 have stored.

Reading converts in memory, and writes nothing. On disk, a node is migrated by its first switch:

1. Staging writes a release in format 2 beside the running one. `link_agents` ties each old release to the old agent,
   which drains it, and starts it again if the trial fails or the power does.
2. The new agent answers. Before `current` moves, it replaces the shared agent, as `has_old_shared_agent` asks.
   The old one cannot read format 2, and the watchdog runs it, as do the hooks of 0.1.0's unit after a power cut.
3. If the switch is undone, `restore_shared_agent` takes that back. If it is kept, `finish` converts what is left,
   and the old agent is pruned.

The new agent reads both formats, so it does no harm to stop between any two writes.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence, cast

from .._base import files, layout, store
from .._base.errors import FleetError
from .._base.layout import DataDir, Instance
from .._contracts import agents
from .._contracts.model import Pin, Resolution, stored_pins
from .._contracts.spec import LOAD_FLAGS, RELEASE_FORMAT, ReleaseManifest, WorkerTemplate
from .._gguf.header import ENCODERS, Header, joined, read_gguf

_OF_EVERY_PROCESS = ("host", "port", "data_dir", "engine", "flags", "environment", "devices", "shared_memory")
_LATER_KEYS = ("block_tensors", "has_classifier")  # of a model's header
_OF_A_SERVER = ("keyed", "tls", "gated", "files", "docker_flags", "start_timeout", "stall_timeout", "drain_timeout")


def read_release(manifest: Mapping[str, Any]) -> ReleaseManifest:
    """A release's manifest of either format, in format 2. Its pin may still need `read_pin`."""
    if not _is_old(manifest):
        return cast(ReleaseManifest, manifest)
    if "head" in manifest["spec"]:
        return cast(ReleaseManifest, {**manifest, "spec": _worker_spec(manifest["spec"])})
    return cast(ReleaseManifest, {"side_pins": {}, **manifest, "spec": _server_spec(manifest["spec"])})


def _is_old(manifest: Mapping[str, Any]) -> bool:
    return "kind" not in manifest["spec"]


def _worker_spec(old: Mapping[str, Any]) -> dict[str, Any]:
    return {"kind": "worker", **{key: old[key] for key in (*_OF_EVERY_PROCESS, "head")}}


def _server_spec(old: Mapping[str, Any]) -> dict[str, Any]:
    spec = {key: old[key] for key in (*_OF_EVERY_PROCESS, *_OF_A_SERVER)}
    spec["hides_page"] = old.get("hides_page", False)
    spec["sleeps"] = old.get("sleeps", False)
    spec["workers"] = old.get("workers", [])
    spec["flags"] = _with_direct_io(old)
    speculating = old.get("speculates_if_able", [])
    if "models" in old:
        models = [{**model, "speculates_if_able": model["alias"] in speculating} for model in old["models"]]
        return {**spec, "kind": "router", "models": models}
    model = {
        "alias": old["alias"],
        "other_names": old.get("other_names", []),
        "parallel": old["parallel"],
        "speculates_if_able": old["alias"] in speculating,
    }
    return {**spec, "kind": "server", "model": model}


def _with_direct_io(old: Mapping[str, Any]) -> list[Any]:
    """Today's plan adds it on a board. That is no change of the user's, for a rollback to undo."""
    flags, names = list(old["flags"]), [flag for flag, _value in old["flags"]]
    device = str(dict(flags).get("--device"))
    if old["shared_memory"] and "CUDA" in device and LOAD_FLAGS.isdisjoint(names) and "--fit" in names:
        flags.insert(names.index("--fit") + 1, ["--load-mode", "dio"])
    return flags


def worker_name(template: WorkerTemplate, inputs: Sequence[object]) -> str:
    """The name that 0.2.0 gave this worker. Its head's release holds that name, so a worker that has it keeps it."""
    old: dict[str, object] = {key: value for key, value in template.items() if key != "kind"}
    old.update(alias="the worker", host="", port=0, keyed=False, tls=False, parallel=1, gated=False)
    old.update(files=[], docker_flags=[], start_timeout=0, stall_timeout=0, drain_timeout=0)
    return layout.WORKER_PREFIX + files.digest([old, *inputs], 8)


def read_pin(pin: Pin, data_dir: str) -> Pin:
    models = DataDir(data_dir).models
    resolution = read_resolution(pin["resolution"], lambda checksum: models / checksum / "data.gguf")
    return {**pin, "resolution": resolution}


def read_resolution(stored: Mapping[str, Any], path_of: Callable[[str], Path]) -> Resolution:
    """0.1.0 kept no sizes of tensors, and neither it nor 0.2.0 an encoder's classifier. They come from the files."""
    resolution = dict(stored)
    if conversion := stored.get("conversion"):
        resolution["conversion"] = {**conversion, "estimate": {"block_tensors": None, **conversion["estimate"]}}
    header = stored["header"]
    if "block_tensors" not in header or (header["architecture"] in ENCODERS and "has_classifier" not in header):
        paths = [path_of(file["sha256"]) for file in stored["files"] if file["role"] == "model" and file["sha256"]]
        found = {key: value for key, value in (_header_of(paths) or {}).items() if key in _LATER_KEYS}
        resolution["header"] = {"block_tensors": None, **header, **found}
    return cast(Resolution, resolution)


def _header_of(parts: Sequence[Path]) -> Header | None:
    headers = []
    try:
        for path in parts:
            with path.open("rb") as stream:
                headers.append(read_gguf(stream, str(path), path.stat().st_size).header)
    except (OSError, FleetError):
        return None
    return joined(headers) if headers else None


def note_downloads(expendable: Iterable[Path]) -> None:
    """Neither noted where an archive came from. The plan calls one expendable while the settings give its URL."""
    for entry in expendable:
        manifest: Any = store.manifest(entry)
        if manifest and manifest.get("recipe", {}).get("kind") == "archive" and "originals" not in manifest:
            manifest["originals"] = []
            store.save_manifest(entry, manifest)


def is_old_agent(path: Path) -> bool:
    name = agents.name_of(path)
    return name is not None and not agents.hook_code_of(name)


def has_old_shared_agent() -> bool:
    return is_old_agent(layout.AGENT)


def link_agents() -> None:
    """Before a switch. 0.1.0 started every release with the shared agent, and today's unit needs a link to it."""
    for instance in Instance.all():
        for release, manifest in _releases(instance):
            if _is_old(manifest) and not (release / "agent").exists() and (name := agents.name_of(layout.AGENT)):
                if not (layout.AGENTS / name).exists():
                    files.copy(layout.AGENT, layout.AGENTS / name)
                files.link(release / "agent", layout.AGENTS / name)
        # The unit stops a server with the agent that has started it, and 0.1.0's unit has not noted that.
        if (instance.current / "agent").exists() and not instance.agent.exists():
            files.link(instance.agent, (instance.current / "agent").resolve())


def restore_shared_agent() -> None:
    """After an undo has put the links back. 0.1.0's unit must start the old releases with the agent that it had."""
    if _proven_agent() or has_old_shared_agent():
        return
    for instance in Instance.all():
        if is_old_agent(instance.current / "agent"):
            files.copy(instance.current / "agent", layout.AGENT)
            return


def finish(instances: Iterable[Instance]) -> None:
    """After a switch that is kept. It covers the releases that the switch has not started, and restarts nothing."""
    agent = _proven_agent()
    if agent is None:
        return
    for instance in instances:
        # The links change first, as the old agent cannot read what follows.
        if is_old_agent(instance.agent):
            files.link(instance.agent, agent)
        for release, manifest in _releases(instance):
            if _is_old(manifest):
                files.link(release / "agent", agent)
                _convert(release, read_release(manifest))
            _complete_pins(manifest["spec"]["data_dir"])


def _convert(release: Path, manifest: ReleaseManifest) -> None:
    """The folder keeps its name, since its command line holds that."""
    if "pin" in manifest:
        manifest["pin"] = read_pin(manifest["pin"], manifest["spec"]["data_dir"])
        for place, pin in manifest["side_pins"].items():
            manifest["side_pins"][place] = read_pin(pin, manifest["spec"]["data_dir"])
    store.save_manifest(release, manifest, RELEASE_FORMAT)


def _complete_pins(data_dir: str) -> None:
    for path, pin in stored_pins().items():
        if pin and (DataDir(data_dir).models / str(pin["resolution"]["files"][0]["sha256"])).exists():
            completed = read_pin(pin, data_dir)
            if completed != pin:
                files.save(path, completed)


def _proven_agent() -> Path | None:
    """A new agent that has answered on this node. It may have started an old release: a rollback's worker."""
    for instance in Instance.all():
        link = instance.current / "agent"
        if link.exists() and not is_old_agent(link):
            return link.resolve()
    return None


def _releases(instance: Instance) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    for path in sorted(instance.releases.glob("[!.]*")):
        if manifest := store.manifest(path, RELEASE_FORMAT):
            yield path, manifest
