import pytest

import lab
from lab import boards, pages


@pytest.fixture(autouse=True)
def calm_services():
    """Takes the place of the other scenarios' fixture: here the services start with the hosts."""


@pytest.fixture(scope="module")
def reader_of(tmp_path_factory):
    """`reader_of(board, *names)` boots such boards, and returns a reader in a fresh clone."""

    def boot(board, *names):
        lab.up(*map(boards.host, names))
        for name in names:
            boards.dress(name, board)
        variables = {"ansible_python_interpreter": boards.PYTHON, "llama_threads": 1}
        return pages.reader_in_a_fresh_clone(tmp_path_factory.mktemp("reader"), variables)

    yield boot
    lab.down()
