import re

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit.states import bare, fail, node, plan, rollback, serving

UNIT = "/etc/systemd/system/llamafleet@.service"
NEW = {"llama_parallel": 2}


def held_by(unit, instance=None):
    state = bare()
    state["instances"]["default"]["port_owner"] = {"program": "x", "pid": 7, "unit": unit, "instance": instance}
    return state


def sketch(variables):
    release = serving(variables)["instances"]["default"]["release"]
    return {
        "spec": release["spec"],
        "memory": release["memory"],
        "other_secrets": [],
        "key_tags": [],
        "certificate": "",
    }


@pytest.mark.parametrize(("unit", "instance"), [(None, None), ("llamafleet@chat.service", "chat")])
def test_a_takeover_stops_neither_a_bare_process_nor_another_instance(unit, instance):
    assert "Port 8080 is held" in plan({"llama_take_over": True}, held_by(unit, instance)).problems[0]


def test_a_takeover_names_the_one_unit_that_may_be_stopped():
    planned = plan({"llama_take_over": True}, held_by("ollama.service"))
    assert planned.work["switch"]["take_over"] == {"default": "ollama.service"}


@pytest.mark.parametrize(("installed", "tried"), [("another checksum", True), (None, False)])
def test_a_changed_unit_is_tried_and_a_missing_one_just_written(installed, tried):
    state = serving()
    state["installed"][UNIT] = installed
    work = plan({}, state).work
    assert ("unit" in work.get("switch", {}), "units" in work) == (tried, not tried)


def test_removing_an_instance_restarts_no_other():
    state = serving({"llama_instances": {"default": {}, "old": {"port": 8081}}})
    assert "llama_remove_instances" in plan({}, state).warnings[0]
    planned = plan({"llama_remove_instances": True}, state)
    switch = planned.work["switch"]
    assert (set(switch), switch["remove"], planned.pending) == ({"remove", "run"}, ["old"], [])


def test_what_was_rolled_back_is_refused_until_it_changes():
    state = serving()
    state["instances"]["default"]["rejected"] = sketch(NEW) | {"key_tags": ["ANOTHER"]}
    assert "llama_force" in plan(NEW, state).problems[0]
    for variables in ({}, NEW | {"llama_force": True}, {"llama_parallel": 3}):
        assert plan(variables, state).problems == []


def test_a_rollback_happens_once():
    state = serving(NEW)
    assert "no previous release" in rollback(state).problems[0]
    state["instances"]["default"]["previous"] = sketch({})
    assert rollback(state).pending == ["default"]
    state["instances"]["default"]["rejected"] = sketch({})
    planned = rollback(state)
    assert (planned.work, planned.problems) == ({}, [])


def test_the_users_own_models_folder_is_not_handed_to_root():
    (told,) = plan({"llama_data_dir": "/mnt/ssd"}, bare(foreign_folders=["/mnt/ssd/models"])).problems
    assert "a folder of its own" in told


def batches(variables, state):
    return plan_fleet(Fleet({name: node(variables, state) for name in "ab"})).rollout.hosts_of("switch")


def test_a_rename_or_a_takeover_counts_as_serving_and_so_goes_in_batches():
    state = serving()
    state["instances"] |= bare(instances=["chat"])["instances"]
    assert batches({"llama_instances": {"chat": {}}, "llama_remove_instances": True}, state) == [["a"], ["b"]]
    assert batches({"llama_take_over": True}, held_by("llama-server.service")) == [["a"], ["b"]]
    assert batches({}, bare()) == [["a", "b"]]


def test_an_ollama_that_holds_the_port_is_displaced_like_any_rival():
    planned = plan({"llama_stop_ollama": True}, held_by("ollama.service"))
    assert planned.work["switch"]["take_over"] == {"default": "ollama.service"}


def test_an_instance_beside_one_that_restarts_is_proved_again():
    both = {"a": {}, "b": {"port": 8081}}
    planned = plan({"llama_instances": both | {"a": {"threads": 2}}}, serving({"llama_instances": both}))
    assert (planned.pending, planned.work["switch"]["bystanders"]) == (["a"], ["b"])


def test_a_rollback_with_nothing_to_do_still_fails_for_a_server_that_is_down():
    state = serving()
    fail(state, "It hangs.", previous=sketch(NEW), rejected=sketch(NEW))
    assert "It hangs." in rollback(state).problems[0]


def after_making_room():
    """The instance chat has shrunk, and code has taken the memory."""
    instances = {"chat": {"ctx_size": 2048}, "code": {"port": 8081, "ctx_size": 2048}}
    state = serving({"llama_instances": instances})
    chat = state["instances"]["chat"]
    large = {"main": state["hardware"]["memory"]["total"] * 7 // 8, "gpu": 0}
    chat["previous"] = sketch({}) | {"memory": large}
    return state, {"llama_instances": instances}


def test_a_rollback_that_does_not_fit_beside_a_new_instance_is_refused_with_the_figures():
    state, variables = after_making_room()
    (problem,) = rollback(state, variables).problems
    assert re.search(
        r"would need [\d.]+ GiB more than this node can provide: chat [\d.]+ GiB, code [\d.]+ GiB", problem
    )
    assert rollback(state, variables | {"llama_memory_check": False}).pending == ["chat"]
    state["instances"]["code"].update(enabled=False, active=False, state="stopped")
    assert rollback(state, variables).pending == ["chat"]


def test_a_rollback_to_a_port_that_another_instance_has_taken_is_refused():
    variables = {"llama_instances": {"chat": {"port": 8081}, "code": {}}}
    state = serving(variables)
    state["instances"]["chat"]["previous"] = sketch({}) | {"memory": {"main": 0, "gpu": 0}}
    assert "port 8080, which the instance code holds" in rollback(state, variables).problems[0]


def test_a_model_that_was_not_looked_up_is_refused_and_is_only_drift_to_status():
    assert "was not looked up" in plan({}, bare(), False).problems[0]
    inspected = plan({}, bare(), False, purpose="inspect")
    assert (inspected.problems, inspected.drift) == ([], ["look up lab/tiny-GGUF:F16 for the server"])
