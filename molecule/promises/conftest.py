import pytest

from lab.promises import Site


@pytest.fixture
def site(tmp_path):
    """For a test that leaves the fleet as it was."""
    return Site(tmp_path)


@pytest.fixture
def changed_site(site):
    yield site
    site.reset()
