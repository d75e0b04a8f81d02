"""The true state of all that the collection manages on a node. Reading it changes nothing."""

from __future__ import annotations

import grp
import os
import pwd
import re
import sys
from pathlib import Path
from typing import Any

from .._base import files, layout, store
from .._base.layout import ACCOUNT, DataDir, Instance
from .._engines.existing import fingerprint
from .._hardware.detect import read_hardware
from .._releases import health
from .._releases.release import Release, Secrets
from .._system import docker, ports, systemd
from .._system.jobs import Job
from .tuning import read_tuning


def read_state(request: dict[str, Any], secrets: dict[str, Any]) -> dict[str, Any]:
    hardware = read_hardware()
    if hardware["system"] != "Linux" or not hardware["systemd"]:
        return {"hardware": hardware}
    data, wanted = DataDir(request["data_dir"]), request["instances"]
    names = sorted({*wanted, *(instance.name for instance in Instance.all())})
    instances = {name: read_instance(Instance(name), secrets.get(name, {}).get("release")) for name in names}
    for name, wish in wanted.items():
        instances[name].update(_read_wish(instances[name], wish))
    docker_status = docker.status() if any(wish["docker"] for wish in wanted.values()) else None
    return {
        "hardware": hardware,
        "python": system_python(),
        "packages": " ".join(installed_packages()),
        "groups": _account_groups(),
        "unsafe_folders": [str(each) for each in _folders(data) if not _belongs_to_root(each)],
        "foreign_folders": [str(each) for each in _folders(data)[1:] if _is_someone_elses(each)],
        "installed": {path: checksum_of(Path(path)) for path in request["installed"]},
        "docker": docker_status,
        "engines": {
            name: untouched and (not docker_status or _has_image(data.engines / name))
            for name, untouched in store.survey(data.engines).items()
        },
        "models": store.survey(data.models),
        "pins": [_with_freshness(pin) for pin in map(files.load, layout.STATE.glob("pins/*.json")) if pin],
        "instances": instances,
        "tuning": read_tuning(request["tuning"]),
        "compiling": Job.any_running("engine"),
    }


def read_instance(instance: Instance, secrets: Secrets | None = None) -> dict[str, Any]:
    """Secrets are compared here, so that not even a hash of one travels back."""
    unit = systemd.status(instance.unit)
    found: dict[str, Any] = {
        "enabled": unit["UnitFileState"] == "enabled",
        "active": unit["ActiveState"] == "active",
        "restarts": int(unit["NRestarts"] or 0),
        "invocation": unit["InvocationID"],
        "release": None,
        "previous": _sketch(instance.previous, secrets),
        "rejected": _sketch(instance.rejected, secrets) if _was_rolled_back(instance) else None,
        "probe": None,
        "problem": "It has no release.",
    }
    release = Release.at(instance.current)
    if release:
        running = release.secrets()
        found.update(health.examine(instance, release, unit))
        found["release"] = {
            "name": release.name,
            "spec": release.spec,
            "pin": _with_freshness(release.manifest["pin"]),
            "memory": release.manifest["memory"],
            "untouched": store.is_untouched(release.path),
            "stale": health.is_stale(instance, release),
            "other_secrets": _other_secrets(release, secrets),
            "locks_out": bool(secrets and secrets["keys"] and running["keys"])
            and not set(running["keys"]) & set(secrets["keys"] if secrets else ()),
        }
    return found


def installed_packages(database: Path = Path("/var/lib/dpkg/status")) -> list[str]:
    """The names of dpkg's fully installed packages, and the names that they provide."""
    names: set[str] = set()
    text = database.read_text(errors="replace") if database.exists() else ""
    own = re.search(r"^Package: dpkg\n(?:.+\n)*?Architecture: (.+)", text, re.MULTILINE)
    foreign = re.compile(rf"^Architecture: (?!all$|{re.escape(own[1]) if own else '.+'}$)", re.MULTILINE)
    for entry in text.split("\n\n"):
        if re.search(r"^Status: \w+ ok installed$", entry, re.MULTILINE) and not foreign.search(entry):
            for listed in re.findall(r"^(?:Package|Provides): (.*)", entry, re.MULTILINE):
                names.update(each.split()[0] for each in listed.split(","))
    return sorted(names)


def _was_rolled_back(instance: Instance) -> bool:
    rejected, current = Release.at(instance.rejected), Release.at(instance.current)
    return rejected is not None and current is not None and not rejected.runs_as(current)


def _sketch(link: Path, secrets: Secrets | None) -> dict[str, Any] | None:
    release = Release.at(link)
    return {"spec": release.spec, "other_secrets": _other_secrets(release, secrets)} if release else None


def _other_secrets(release: Release, secrets: Secrets | None) -> list[str]:
    return [name for name, value in release.secrets().items() if secrets and value != secrets.get(name)]


def _read_wish(found: dict[str, Any], wish: dict[str, Any]) -> dict[str, Any]:
    spec = found["release"]["spec"] if found["probe"] else {}
    port_is_ours = (spec.get("host"), spec.get("port")) == (wish["host"], wish["port"])
    return {
        "port_owner": None if port_is_ours else ports.owner_of(wish["host"], wish["port"]),
        "engine_fingerprint": fingerprint(wish["engine_path"]) if wish["engine_path"] else None,
    }


def _with_freshness(pin: dict[str, Any]) -> dict[str, Any]:
    # A user who deletes the original keeps the copy.
    stamps = pin["originals"].items()
    return {**pin, "outdated": any(store.original_stamp(path) not in (stamp, None) for path, stamp in stamps)}


def _has_image(engine: Path) -> bool:
    image = (store.manifest(engine) or {}).get("image")
    return not image or docker.inspect(image) is not None


def _account_groups() -> list[str] | None:
    try:
        pwd.getpwnam(ACCOUNT)
    except KeyError:
        return None
    return [group.gr_name for group in grp.getgrall() if ACCOUNT in group.gr_mem]


def _folders(data: DataDir) -> list[Path]:
    return list(dict.fromkeys([layout.STATE, data.engines, data.models, data.cache]))


def _belongs_to_root(folder: Path) -> bool:
    return folder.is_dir() and (folder.stat().st_uid, folder.stat().st_mode & 0o777) == (0, 0o755)


def _is_someone_elses(folder: Path) -> bool:
    """llama_data_dir=/mnt/ssd must not take over the user's /mnt/ssd/models."""
    in_use = folder.is_dir() and not _belongs_to_root(folder) and any(folder.iterdir())
    return in_use and not any(folder.parent.glob(f"engines/*/{store.MANIFEST}"))


def checksum_of(path: Path) -> str | None:
    return files.sha256_of(path) if path.is_file() else None


def system_python() -> str:
    """For the hooks. Ansible's own may be in a virtual environment that the unit cannot see."""
    system = "/usr/bin/python3"
    version = re.search(r"python3\.(\d+)$", os.path.realpath(system))
    return system if version and int(version[1]) >= 8 else os.path.realpath(sys.executable)


def public_facts(state: dict[str, Any]) -> dict[str, Any]:
    """ansible_facts.llama_node."""
    instances = {
        name: {
            "release": found["release"]["name"],
            "model": found["release"]["spec"]["alias"],
            "port": found["release"]["spec"]["port"],
            "answering": found["probe"] is not None,
            "problem": found["problem"],
            "restarts": found["restarts"],
        }
        for name, found in state.get("instances", {}).items()
        if found["release"]
    }
    return {**state["hardware"], "instances": instances}
