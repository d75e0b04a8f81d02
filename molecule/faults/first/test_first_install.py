"""What the first install left, before other tests replace it. The scenario `sharing` has the rest."""

from lab.fleet import Node


def test_one_node_went_to_the_origin_and_the_others_took_its_engine():
    assert [Node(f"lab-{number}").engine.get("taken_from") for number in (1, 2, 3)] == [None, "lab-1", "lab-1"]
