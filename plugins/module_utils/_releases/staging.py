"""The job that writes each instance's next release while its current one serves."""

from __future__ import annotations

import json
import os
from pathlib import Path

from .._base import files, layout, store
from .._base.errors import FleetError
from .._base.layout import Instance
from .._base.tls import NOT_A_PAIR, is_pair
from .._base.words import called, sentence
from .._contracts.jobs import JobSecrets, Outcome, ReleaseOrder, ReleaseRequest, Report, ReturnOrder
from .._contracts.model import Pin, checksums_of
from .._contracts.recipe import engine_details
from .._contracts.spec import (
    RELEASE_FORMAT,
    ReleaseDetails,
    ReleaseNotes,
    Secrets,
    ServerSpec,
    Spec,
    files_of,
    read_spec,
    release_name,
    returning_spec,
    stored_files,
    with_gating,
)
from .._migration import format_1
from .._system import disks
from .._system.process import account_ids
from . import agents, command_line, history, workers
from .release import Release, entries_of


def write_releases(request: ReleaseRequest, secrets: JobSecrets, report: Report) -> Outcome:
    written = {}
    for order in request.get("releases", []):
        written[order["instance"]] = _write_new(order, _secrets_of(order, secrets), report)
    for returning in request.get("previous", []):
        written[returning["instance"]] = write_previous(returning, report)
    return {
        "changed": any(changed for _release, changed in written.values()),
        "releases": {name: release.name for name, (release, _changed) in written.items()},
        "commands": {name: release.command_line() for name, (release, _changed) in written.items()},
        "builds": {name: engine_details(release.engine)["version"] for name, (release, _changed) in written.items()},
    }


def write(instance: Instance, spec: Spec, secrets: Secrets, notes: ReleaseNotes) -> tuple[Release, bool]:
    """Return the release, checked against its engine, and whether it had to be written."""
    path = instance.releases / release_name(spec, secrets)
    line, is_new = command_line.spelt(instance, path, spec, secrets), not store.is_untouched(path, RELEASE_FORMAT)
    if is_new:
        folder = store.draft(path)
        try:
            _fill(folder, spec, secrets, line.texts)
            details = ReleaseDetails(**notes, spec=spec, arguments=line.arguments)
            store.save_manifest(folder, store.seal(folder, details), RELEASE_FORMAT)
            if agent := files.target_of(path / "agent"):  # it is repaired, and may be needed before its trial
                files.link(folder / "agent", agent)
            if (path / history.FILE).is_file():
                files.copy(path / history.FILE, folder / history.FILE)
            store.put_in_place(folder, path)
        finally:
            files.remove(folder)
    release = Release.at(path)
    if release is None:
        raise FleetError(f"{path} was removed while it was being written. Run the playbook again.")
    release.make_folders()
    command_line.check(line, spec, secrets, release.command)
    return release, is_new


def _fill(folder: Path, spec: Spec, secrets: Secrets, texts: dict[str, str]) -> None:
    engine, models = entries_of(spec)
    files.link(folder / "engine", engine)
    for file, entry in zip(stored_files(spec), models):
        # The server finds the parts of a split model by their names.
        files.link(folder / file["role"] / file["name"], entry / "data.gguf")
    files.write(folder / "environment.json", json.dumps(secrets["environment"]), 0o600)
    keys = "".join(f"{key}\n" for key in secrets["keys"])
    group = account_ids()[1]
    for name, text in {**texts, "keys": keys, "tls.crt": secrets["tls_cert"], "tls.key": secrets["tls_key"]}.items():
        if text:
            files.write(folder / name, text, 0o640)
            os.chown(folder / name, 0, group)
    # The manifest's checksums would let any user test guesses at a key.
    os.chown(folder, 0, group)
    folder.chmod(0o750)
    if secrets["tls_cert"] and not is_pair(folder / "tls.crt", folder / "tls.key"):
        raise FleetError(NOT_A_PAIR)


def _secrets_of(order: ReleaseOrder, secrets: JobSecrets) -> Secrets:
    return secrets["releases"][layout.WORKER_PREFIX if order["spec"]["kind"] == "worker" else order["instance"]]


def _write_new(order: ReleaseOrder, secrets: Secrets, report: Report) -> tuple[Release, bool]:
    instance, spec, notes = Instance(order["instance"]), read_spec(order["spec"]), ReleaseNotes(memory=order["memory"])
    if spec["kind"] == "worker":
        workers.write_fence(instance, spec["head"])
    else:
        notes["pin"] = _completed(order["pin"], spec)
        notes["side_pins"] = {place: _completed(pin, spec) for place, pin in order["side_pins"].items()}
        notes["must_see"] = order.get("must_see", [])
        spec["files"] = files_of(notes["pin"], notes["side_pins"])
    disks.remember_mount(spec["data_dir"])
    report(f"checking the command line of {called(instance.name)}")
    with files.lock(f"release-{instance.name}"):
        try:
            return write(instance, spec, secrets, notes)
        except FleetError as error:
            raise FleetError(f"{error} Nothing was restarted.") from None


def write_previous(order: ReturnOrder, report: Report) -> tuple[Release, bool]:
    """For a rollback: the previous release, with today's keys and certificate."""
    instance = Instance(order["instance"])
    previous = Release.at(instance.previous)
    if previous is None:
        raise FleetError(sentence(f"{called(instance.name)} has no previous release any more."))
    report(f"checking the previous release of {called(instance.name)}")
    for entry in [previous.engine, *previous.models]:
        if not store.is_untouched(entry) and not store.verify(entry):
            raise FleetError(f"{entry} is damaged, so rollback is not possible. Run site.yml with the old settings.")
    spec, kept = _as_of_today(previous, order)
    known = previous.manifest
    notes = ReleaseNotes(
        pin=format_1.read_pin(known["pin"], spec["data_dir"]),
        side_pins={place: format_1.read_pin(pin, spec["data_dir"]) for place, pin in known["side_pins"].items()},
        memory=known["memory"],
    )
    with files.lock(f"release-{instance.name}"):
        agent = agents.agent_of(previous)
        release, changed = write(instance, spec, kept, notes)
        if agent and not format_1.is_old_agent(agent):
            files.link(release.agent_link, agent)
    return release, changed


def _as_of_today(previous: Release, order: ReturnOrder) -> tuple[ServerSpec, Secrets]:
    kept, spec = previous.secrets(), with_gating(previous.server_spec, order["gated"])
    keys = kept["keys"]
    if order["like"] is not None:
        like = Release.at(Instance(order["like"]).current)
        if like is None:
            raise FleetError(f"Another run has removed the instance {order['like']}. Run this again.")
        today, spec = like.secrets(), returning_spec(like.server_spec, previous.server_spec)
        if today["tls_cert"]:
            kept["tls_cert"], kept["tls_key"] = today["tls_cert"], today["tls_key"]
        if not order["keeps_own_keys"]:
            keys = today["keys"]
    kept["keys"] = [key for place, key in enumerate(keys) if place in order["key_places"]]
    if spec["keyed"] and not kept["keys"]:
        raise FleetError("Another run has changed the keys. Run this again.")
    return spec, kept


def _completed(pin: Pin, spec: Spec) -> Pin:
    """The model job has recorded what was not known in advance: checksums, a header, and the originals' stamps."""
    fetched: Pin | None = files.load(layout.pin_file(pin["name"]))
    if fetched:
        fetched = format_1.read_pin(fetched, spec["data_dir"])
    if all(checksums_of(pin)):
        return fetched if fetched and checksums_of(fetched) == checksums_of(pin) else pin
    if fetched is None:
        raise FleetError("The model was removed before its release was written. Run the playbook again.")
    return fetched


def check_releases(request: ReleaseRequest, secrets: JobSecrets) -> bool:
    """For --check. It runs the engine, and writes nothing."""
    for order in request["releases"]:
        command_line.check_unwritten(read_spec(order["spec"]), _secrets_of(order, secrets))
    return True
