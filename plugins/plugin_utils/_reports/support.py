"""support.json. Each value is picked by name, and each text passes through the scrubber."""

from __future__ import annotations

import re
import traceback
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ...module_utils._contracts.probe import probes_by_model
from ...module_utils._contracts.support import FailedJob, HostDetails, SupportRequest
from .._fleet.plan import plan_fleet
from .._gateway.host import Gateway
from .._plan import outcome
from .._plan.hosts import Node
from .._resolve.fleet import Fleet
from .._schedule.stage import FleetPlan
from .._settings.role_data import OPTIONS
from . import support_node
from .private import Inventory, host_labels, stand_ins_of
from .problems import CommandLine
from .scrub import Scrubber
from .status import HostStatus, InstanceStatus
from .status_report import Report, report_of
from .support_node import Section
from .support_settings import public_settings

FORMAT = 1
# The rest of SSH's message may be a banner, or name a jump host.
_SSH_FAILURE = re.compile(
    r"Connection (refused|timed out|closed|reset)|No route to host|Network is unreachable|Permission denied"
    r"|Could not resolve hostname|Host key verification failed"
)
_JOBS_WITHOUT_A_SERVER = ("engine", "image", "model")  # what they quote holds no client's text


class Sources(NamedTuple):
    names: Sequence[str]  # the hosts of the run
    fleet: Fleet
    unread: Mapping[str, HostStatus]
    details: Mapping[str, HostDetails | str]  # or why they could not be read
    inventory: Inventory
    versions: Mapping[str, str]  # on the controller
    time: datetime


def request_for(node: Node | None) -> SupportRequest:
    """To measure a model that is not loaded would load it, and one that is busy has clients."""
    instances = node.state["instances"] if node else {}
    measure = {}
    for name, found in instances.items():
        probes = probes_by_model(found["probe"]) if found["probe"] else {}
        measure[name] = [alias for alias, probe in probes.items() if outcome.state_of(probe) == "answering"]
    return SupportRequest(instances=list(instances), measure=measure)


def legend_of(sources: Sources) -> str:
    """For the user alone, who may be asked about a host by its name in the file."""
    labels = host_labels(sources.names, sources.inventory)
    lines = []
    for name in sources.names:
        is_whole = name not in sources.unread and not isinstance(sources.details.get(name), str)
        lines.append(f"{name} is called {labels[name]}." + ("" if is_whole else " It could not be read in full."))
    return "\n".join(lines)


def document_of(sources: Sources) -> Section:
    labels = host_labels(sources.names, sources.inventory)
    identities = [details["identity"] for details in sources.details.values() if not isinstance(details, str)]
    scrubber = Scrubber(stand_ins_of(labels, sources.inventory, sources.fleet, identities))
    unread = {name: _without_ssh_output(status) for name, status in sources.unread.items()}
    plan, report, crash = None, Report(sources.time, list(unread.values()), []), None
    try:
        plan = plan_fleet(sources.fleet)
        report = report_of(sources.names, sources.fleet, plan, unread, CommandLine(), sources.time)
    except Exception as error:  # the bug to be reported may be this one, and the file then lets us repeat it
        crash = _crash(error)
    statuses = {status["name"]: status for status in report.hosts}
    return {
        "format": FORMAT,
        "time": sources.time.isoformat(timespec="seconds"),
        "controller": dict(sources.versions),
        "crash": crash,
        "problems": [
            {
                "level": finding["level"],
                "hosts": [labels[host] for host in finding["hosts"]],
                "instances": sorted({scrubber.name(name.partition("/")[2] or "default") for name in finding["names"]}),
                "time": finding["time"],
                "cause": scrubber.message(finding["cause"]),
            }
            for finding in report.findings
        ],
        "hosts": [_host(name, sources, plan, statuses.get(name), scrubber, labels) for name in sources.names],
    }


def _without_ssh_output(status: HostStatus) -> HostStatus:
    (row,) = status["instances"]
    if row["state"] != "unreachable":
        return status
    known = _SSH_FAILURE.search(row["problem"] or "")
    return {**status, "instances": [{**row, "problem": f"It cannot be reached{f': {known[0]}' if known else ''}."}]}


def _crash(error: Exception) -> list[str]:
    """Without its message, which may quote any value."""
    frames = traceback.extract_tb(error.__traceback__)
    return [*(f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}" for frame in frames), type(error).__name__]


def _host(
    name: str,
    sources: Sources,
    plan: FleetPlan | None,
    status: HostStatus | None,
    scrubber: Scrubber,
    labels: Mapping[str, str],
) -> Section:
    inventory, node, gateway = sources.inventory, sources.fleet.nodes.get(name), sources.fleet.gateways.get(name)
    host: Section = {
        "name": labels[name],
        "is_gateway": name in inventory.gateways,
        "variables": sorted(inventory.variables[name].keys() & OPTIONS.keys()),
    }
    if name in inventory.settings:
        host["settings"] = public_settings(inventory.settings[name], scrubber, labels)
        host["mistakes"] = [scrubber.message(mistake.message) for mistake in inventory.mistakes.get(name, ())]
    if status:
        host["temperature"] = status["temperature"]
        host["servers"] = [_server(row, scrubber) for row in status["instances"]]
    if node:
        host["hardware"] = support_node.hardware_of(node.state["hardware"], scrubber)
        host["python"] = ".".join(map(str, node.state["agents"]["python_version"]))
        host["state"] = support_node.state_of(node, scrubber)
        host["files"] = support_node.files_of(node, plan.resolved.get(name) if plan else None, scrubber)
        host["running"] = support_node.running_of(node, scrubber)
    if plan and name in plan.nodes:
        host["plan"] = support_node.plan_of_node(plan.nodes[name], scrubber)
    if gateway:
        host["gateway"] = _gateway(gateway, scrubber, labels)
    if plan and name in plan.gateways:
        host["gateway"]["plan"] = support_node.plan_of(plan.gateways[name], scrubber)
    if name in sources.details:
        host.update(_details(sources.details[name], scrubber))
    return host


def _server(row: InstanceStatus, scrubber: Scrubber) -> Section:
    return {
        "name": row["name"] and scrubber.name(row["name"]),
        "state": row["state"],
        "problem": row["problem"] and scrubber.message(row["problem"]),
        "build": row["build"] and scrubber.name(row["build"]),
        "device": row["device"],
        "context": row["context"],
        "memory_budget": row["memory_budget"],
        "memory_used": row["memory_used"],
        "crashes": [
            {"time": crash["time"], "kind": crash["kind"], "cause": scrubber.text(crash["cause"])}
            for crash in row["crashes"] or []
        ],
    }


def _gateway(gateway: Gateway, scrubber: Scrubber, labels: Mapping[str, str]) -> Section:
    state = gateway.state
    return {
        "port": gateway.settings.gateway_port,
        "tls": bool(gateway.settings.tls_cert),
        "memory": state["memory"],
        "keys": len(state["access"].names),
        "routes": [
            {
                "host": labels.get(route["node"], "<host>"),
                "model": scrubber.name(route["model"]),
                "status": scrubber.text(state["statuses"].get(route["server"], "")),
            }
            for route in state["routes"]
        ],
    }


def _details(details: HostDetails | str, scrubber: Scrubber) -> Section:
    if isinstance(details, str):
        known = _SSH_FAILURE.search(details)
        return {"units_unread": known[0] if known else scrubber.message(details)}
    return {
        "kernel": scrubber.name(details["kernel"]),
        "nvidia_driver": details["nvidia_driver"],
        "packages": details["packages"],
        "units": [
            {**unit, "name": scrubber.name(unit["name"]), "log": [scrubber.text(line) for line in unit["log"]]}
            for unit in details["units"]
        ],
        "failed_jobs": [_failed_job(job, scrubber) for job in details["failed_jobs"]],
        "benchmark": [
            {
                "name": scrubber.name(name),
                "measurement": result.get("measurement"),
                "problem": scrubber.message(result.get("problem", "")) or None,
            }
            for name, result in details["benchmark"].items()
        ],
    }


def _failed_job(job: FailedJob, scrubber: Scrubber) -> Section:
    scrub = scrubber.text if job["kind"] in _JOBS_WITHOUT_A_SERVER else scrubber.message
    return {"kind": job["kind"], "error": scrub(job["error"])}
