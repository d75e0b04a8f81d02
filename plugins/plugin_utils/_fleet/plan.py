"""All settings and all that was read go in, and the plan of the whole fleet comes out. Nothing here touches a host."""

from __future__ import annotations

from .._admit.stage import admit
from .._resolve.fleet import Fleet
from .._resolve.stage import resolve
from .._schedule.stage import FleetPlan, schedule
from .._size.stage import size


def plan_fleet(fleet: Fleet) -> FleetPlan:
    resolved = resolve(fleet)
    sized = size(resolved)
    admission = admit(resolved, sized)
    return schedule(admission)
