"""A node's note of its fleet, and the end of a gateway that has left its group."""

from __future__ import annotations

from .._base import files, layout
from .._contracts.jobs import JobSecrets
from .._contracts.routes import HOME, NAMES_TIMER, NAMES_UNIT, READER_UNIT, UNIT
from .._contracts.shape import NOTE, FleetNote, InstalledGateway, OldGatewayRequest
from .._system import services


def attend(request: OldGatewayRequest, secrets: JobSecrets) -> InstalledGateway | None:
    if "note" in request:
        files.save(NOTE, request["note"])
        return None
    if "drain_timeout" in request:
        _remove_gateway(request["drain_timeout"], request["is_node"])
    return installed_gateway()


def read_note() -> FleetNote | None:
    note: FleetNote | None = files.load(NOTE)
    return note


def installed_gateway() -> InstalledGateway | None:
    if not HOME.exists():
        return None
    from .gateway import summary  # every read comes here, and few nodes have an old gateway

    return summary()


def _remove_gateway(drain_timeout: int, is_node: bool) -> None:
    """Its folder goes last, so that the next run finds a removal that was cut short."""
    from .gateway import drain

    units = [layout.UNITS / name for name in (NAMES_TIMER, NAMES_UNIT, UNIT, READER_UNIT)]
    units = [unit for unit in units if unit.exists()]
    for unit in units:
        services.supervisor.disable(unit.name, required=True)
    drain(drain_timeout)
    for unit in units:
        services.supervisor.stop(unit.name, required=True)
        unit.unlink()
    services.supervisor.read_definitions()
    if not is_node and not (layout.UNITS / layout.UNIT_TEMPLATE).exists():  # another inventory may have it as a node
        for path in (layout.AGENTS, layout.AGENT, layout.NEEDRESTART):
            files.remove(path)
    files.remove(HOME)
    if not any(layout.STATE.iterdir()):
        layout.STATE.rmdir()
