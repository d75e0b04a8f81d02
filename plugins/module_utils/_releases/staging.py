"""The job that writes each instance's next release while its current one serves."""

from __future__ import annotations

from .._base import files, layout, store
from .._base.errors import FleetError
from .._base.layout import Instance
from .._contracts.jobs import JobSecrets, Outcome, ReleaseOrder, ReleaseRequest, Report
from .._contracts.model import Pin, checksums_of
from .._contracts.spec import ReleaseNotes, Secrets, Spec, files_of, read_spec, returning_spec
from .._system import disks
from . import agents
from .release import Release, check_flags, write


def write_releases(request: ReleaseRequest, secrets: JobSecrets, report: Report) -> Outcome:
    written = {}
    for order in request.get("releases", []):
        written[order["instance"]] = _write_new(order, secrets["releases"][order["instance"]], report)
    for name in request.get("previous", []):
        written[name] = _write_previous(Instance(name), report)
    return {
        "changed": any(changed for _release, changed in written.values()),
        "releases": {name: release.name for name, (release, _changed) in written.items()},
        "commands": {name: release.command_line() for name, (release, _changed) in written.items()},
    }


def _write_new(order: ReleaseOrder, secrets: Secrets, report: Report) -> tuple[Release, bool]:
    instance, pin = Instance(order["instance"]), _completed(order["pin"])
    side_pins = {role: _completed(each) for role, each in order["side_pins"].items()}
    spec: Spec = {**read_spec(order["spec"]), "files": files_of(pin, side_pins)}
    disks.remember_mount(spec["data_dir"])
    report(f"checking the command line of {instance.name}")
    with files.lock(f"release-{instance.name}"):
        try:
            return write(instance, spec, secrets, ReleaseNotes(pin=pin, side_pins=side_pins, memory=order["memory"]))
        except FleetError as error:
            raise FleetError(f"{spec['alias']}: {error} Nothing was restarted.") from None


def _write_previous(instance: Instance, report: Report) -> tuple[Release, bool]:
    """For a rollback: the previous release, with the keys and certificate that the instance has today."""
    current, previous = Release.at(instance.current), Release.at(instance.previous)
    if current is None or previous is None:
        raise FleetError(f"The instance {instance.name} has no previous release any more.")
    for entry in [previous.engine, *previous.models]:
        report(f"checking {entry}")
        if not store.is_untouched(entry) and not store.verify(entry):
            raise FleetError(f"{entry} is damaged, so rollback is not possible. Run site.yml with the old settings.")
    today, kept = current.secrets(), previous.secrets()
    kept["keys"] = today["keys"] or kept["keys"]  # a server that had keys is never rolled back to having none
    if today["tls_cert"]:
        kept["tls_cert"], kept["tls_key"] = today["tls_cert"], today["tls_key"]
    known = previous.manifest
    notes = ReleaseNotes(pin=known["pin"], side_pins=known.get("side_pins", {}), memory=known["memory"])
    with files.lock(f"release-{instance.name}"):
        agent = agents.agent_of(previous)
        release, changed = write(instance, returning_spec(current.spec, previous.spec), kept, notes)
        if agent:
            files.link(release.agent_link, agent)
    return release, changed


def _completed(pin: Pin) -> Pin:
    """The model job has recorded what was not known in advance: checksums, a header, and the originals' stamps."""
    fetched: Pin | None = files.load(layout.pin_file(pin["name"]))
    if all(checksums_of(pin)):
        return fetched if fetched and checksums_of(fetched) == checksums_of(pin) else pin
    if fetched is None:
        raise FleetError("The model was removed before its release was written. Run the playbook again.")
    return fetched


def check_releases(request: ReleaseRequest, secrets: JobSecrets) -> bool:
    """For --check. It runs the engine, and writes nothing."""
    for order in request["releases"]:
        try:
            check_flags(read_spec(order["spec"]), secrets["releases"][order["instance"]])
        except FleetError as error:
            raise FleetError(f"{order['spec']['alias']}: {error}") from None
    return True
