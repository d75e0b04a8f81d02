"""Each name in llama_force lifts its own guard, and no other."""

import json
import re

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.diagnosis import explain
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.values import GUARDS
from unit.states import bare, plan, serving

NEW = {"llama_parallel": 2}


def rolled_back():
    state = serving()
    state["instances"]["default"]["rejected"] = serving(NEW)["instances"]["default"]["release"]
    return state


def lifted_by(force):
    variables = NEW | {"llama_force": force}
    is_lifted = {
        "rollback": not plan(variables, rolled_back()).problems,
        "disk": not plan(variables, bare(missing_mount="/mnt/ssd")).problems,
        "output-check": not plan(variables, serving()).work["switch"]["sensible"]["default"],
        "architecture": '"loader"' not in json.dumps(plan(variables, bare()).work, default=str),
    }
    return {guard for guard in GUARDS if is_lifted[guard]}


@pytest.mark.parametrize(
    ("force", "lifted"), [(False, set()), (True, set(GUARDS)), *((name, {name}) for name in GUARDS)]
)
def test_a_name_lifts_only_its_guard(force, lifted):
    assert lifted_by(force) == lifted


def test_a_refusal_names_its_guard():
    refusals = [*plan(NEW, rolled_back()).problems, *plan({}, bare(missing_mount="/mnt/ssd")).problems]
    named = re.findall(r"llama_force=([\w-]+)", " ".join([*refusals, explain("llamafleet: garbled [nonsense]")]))
    assert named == ["rollback", "disk", "output-check"]
