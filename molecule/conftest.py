import contextlib

import pytest

import lab
from lab.fleet import Fleet


@pytest.fixture(scope="module")
def fleet(request):
    return Fleet(request.path.parents[1].name)


@pytest.fixture(autouse=True)
def calm_services():
    """Each test starts with no faults in the lab's services, and an empty log."""
    lab.control.reset()
    yield
    lab.control.reset()


@pytest.fixture
def stays_up():
    """`with stays_up(node):` requires that the same release answers afterwards, and by default the same process."""

    @contextlib.contextmanager
    def guard(node, restarts=False):
        release, start = node.release, node.start
        yield
        assert node.answers()
        assert node.release == release
        assert (node.start != start) == restarts

    return guard
