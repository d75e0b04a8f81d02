import pytest

import lab
from lab import pages

HOST_SETTINGS = {
    "llama_backend": "cpu",  # a lab host sees this machine's GPU, if it has one
    "llama_threads": 1,  # and shares its cores with all the others
    "llama_calibrate_minutes": 1,
}


@pytest.fixture(autouse=True)
def calm_services():
    """Takes the place of the other scenarios' fixture: here the services start with the hosts."""


@pytest.fixture
def reader(tmp_path):
    """In a fresh clone, with two bare hosts."""
    lab.up(*(lab.Host(name, memory="4g") for name in pages.HOSTS.values()))
    return pages.reader_in_a_fresh_clone(tmp_path, HOST_SETTINGS)
