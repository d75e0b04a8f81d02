import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.words import called, sentence


@pytest.mark.parametrize(
    ("instance", "among", "words"),
    [
        ("default", [], "the server"),
        ("default", ["default", "_worker-1a"], "the server"),
        ("default", ["default", "code"], "the instance default"),
        ("code", ["code"], "the instance code"),
        ("_worker-1a", ["default"], "the worker"),
    ],
)
def test_an_instance_has_a_name_only_where_the_user_gave_names(instance, among, words):
    assert called(instance, among) == words


def test_on_a_node_the_stored_instances_decide(monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "STATE", tmp_path)
    (tmp_path / "instances/default").mkdir(parents=True)
    assert called("default") == "the server"
    (tmp_path / "instances/code").mkdir()
    assert called("default") == "the instance default"


def test_a_sentence_keeps_the_case_of_names():
    assert sentence("the instance Qwen stops.") == "The instance Qwen stops."
