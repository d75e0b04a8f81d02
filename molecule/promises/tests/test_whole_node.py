"""A node with several instances changes as a whole."""

from lab.fleet import KEY, Node
from lab.promises import BAD, USUAL

OTHER = {"port": 8081, "alias": "other"}


def test_one_failed_instance_brings_back_the_others(changed_site):
    first, second = Node("lab-a"), Node("lab-a", "other", 8081)
    start = first.start
    changed_site.run(a={"instances": {"default": None, "other": OTHER}}).succeeded()
    assert first.start == start  # a new neighbour is no reason to restart
    releases, before = (first.release, second.release), {**USUAL, "other": KEY}

    both = {"default": {"ctx_size": 512, "alias": "renamed"}, "other": {**OTHER, "args": BAD}}
    changed_site.run(a={"instances": both}).failed("serving again for the instance default")
    assert (first.release, second.release) == releases
    changed_site.serves(before)

    moved = {"default": None, "renamed": OTHER, "third": {"port": 8082, "alias": "third", "args": BAD}}
    changed_site.run(a={"instances": moved}, remove_instances=True).failed("llamafleet@other.service is running again")
    assert (first.release, second.release, second.show("UnitFileState")) == (*releases, "enabled")
    assert first.sh("ls /var/lib/llamafleet/instances").split() == ["default", "other"]
    changed_site.serves(before)
