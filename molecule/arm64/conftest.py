import pytest

import lab
from lab.fleet import Fleet, Node


@pytest.fixture(scope="session", autouse=True)
def first_deployment():
    """It must survive a power cut straight after it."""
    Fleet("arm64").run("lab-vm").succeeded()
    lab.power_cut("lab-vm")
    Node("lab-vm").wait_until_it_answers(timeout=240)
