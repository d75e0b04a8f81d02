"""A slice of an AWX job sees only its own hosts, and runs beside the others. So it cannot keep a model served."""

from __future__ import annotations

from .._gateway.plan import IN_A_SLICE
from .admission import Admission, Refusals


def refuse_in_a_slice(admission: Admission) -> Refusals:
    if not admission.fleet.shape.is_slice:
        return {}
    refusals = {}
    for name, change in admission.admitted.items():
        serves = any(instance.serving for instance in change.instances.values())
        lends = any(worker["runs"] for worker in change.node.state["workers"].values())
        if (serves or lends) and (change.requests or change.switch.work.keys() & {"switch", "tuning"}):
            refusals[name] = [f"This node is serving, and other slices may restart the rest of its model. {IN_A_SLICE}"]
    return refusals
