"""A node's note of its fleet, and the end of a gateway that has left its group."""

from __future__ import annotations

from .._base import files, layout
from .._contracts.jobs import JobSecrets
from .._contracts.routes import HOME
from .._contracts.shape import NOTE, FleetNote, InstalledGateway, OldGatewayRequest


def attend(request: OldGatewayRequest, secrets: JobSecrets) -> InstalledGateway | None:
    if "note" in request:
        files.save(NOTE, request["note"])
        return None
    if "drain_timeout" in request:
        from .gateway import drain

        drain(request["drain_timeout"])
        _remove_gateway()
    return installed_gateway()


def read_note() -> FleetNote | None:
    note: FleetNote | None = files.load(NOTE)
    return note


def installed_gateway() -> InstalledGateway | None:
    if not HOME.exists():
        return None
    from .gateway import summary  # every read comes here, and few nodes have an old gateway

    return summary()


def _remove_gateway() -> None:
    """Its folder goes last, so that the next run finds a removal that was cut short."""
    from .gateway_change import remove_services

    remove_services()
    if not (layout.UNITS / layout.UNIT_TEMPLATE).exists():  # an earlier release gave a gateway the agent
        for path in (layout.AGENTS, layout.AGENT, layout.NEEDRESTART):
            files.remove(path)
    files.remove(HOME)
    if not any(layout.STATE.iterdir()):
        layout.STATE.rmdir()
