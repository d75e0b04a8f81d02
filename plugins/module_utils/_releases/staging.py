"""The jobs that write each instance's next release while its current one serves."""

from __future__ import annotations

from typing import Any

from .._base import files, layout, store
from .._base.errors import FleetError
from .._base.layout import Instance
from .._system.jobs import Outcome, Report
from .release import Release, files_of, write


def write_releases(request: dict[str, Any], secrets: dict[str, Any], report: Report) -> Outcome:
    changed, releases = False, {}
    for order in request["releases"]:
        instance = Instance(order["instance"])
        pin = _completed(order["pin"])
        spec = {**order["spec"], "files": files_of(pin)}
        notes = {"pin": pin, "memory": order["memory"]}
        report(f"checking the command line of {instance.name}")
        with files.lock(f"release-{instance.name}"):
            try:
                release, written = write(instance, spec, secrets[instance.name]["release"], notes)
            except FleetError as error:
                raise FleetError(f"{spec['alias']}: {error} Nothing was restarted.") from None
        releases[instance.name] = release.name
        changed |= written
    return {"changed": changed, "releases": releases}


def write_previous_releases(request: dict[str, Any], secrets: dict[str, Any], report: Report) -> Outcome:
    """The rollback job: each instance's previous release, with the keys and certificate that it has today."""
    changed, releases = False, {}
    for instance in map(Instance, request["instances"]):
        current, previous = Release.at(instance.current), Release.at(instance.previous)
        if current is None or previous is None:
            raise FleetError(f"{instance.name} has no previous release any more.")
        for entry in [previous.engine, *previous.models]:
            report(f"checking {entry}")
            if not store.is_untouched(entry) and not store.verify(entry):
                raise FleetError(f"{entry} is damaged, so there is no way back. Run site.yml with the old settings.")
        today, kept = current.secrets(), previous.secrets()
        kept["keys"] = today["keys"] or kept["keys"]  # a server that had keys does not return without
        if today["tls_cert"]:
            kept["tls_cert"], kept["tls_key"] = today["tls_cert"], today["tls_key"]
        spec = {**previous.spec, "keyed": bool(kept["keys"]), "tls": bool(kept["tls_cert"])}
        with files.lock(f"release-{instance.name}"):
            release, written = write(instance, spec, kept, {x: previous.manifest[x] for x in ("pin", "memory")})
        releases[instance.name] = release.name
        changed |= written
    return {"changed": changed, "releases": releases}


def _completed(pin: dict[str, Any]) -> dict[str, Any]:
    """Where no checksum was to be had in advance, the model job has recorded one."""
    if all(file["sha256"] for file in pin["resolution"]["files"]):
        return pin
    fetched = files.load(layout.pin_file(pin["name"]))
    if fetched is None:
        raise FleetError("The model has not been fetched. Run the model role before the service role.")
    return fetched
