"""A node's sudo and the controller's Ansible must suit each other."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ansible.errors import AnsibleError

from ...module_utils._contracts.hardware import version_tuple


def advice(error: str, ansible: str) -> str | None:
    if "waiting for privilege escalation prompt" not in error or version_tuple(ansible) >= (2, 21):
        return None
    return (
        f"If this node has sudo-rs, as Ubuntu has since 25.10, ansible-core {ansible} does not know its prompt. "
        "Install ansible-core 2.21 or later, or set ansible_become_exe=sudo.ws."
    )


@contextlib.contextmanager
def advising(ansible: str) -> Iterator[None]:
    try:
        yield
    except AnsibleError as error:
        if found := advice(str(error), ansible):
            raise type(error)(f"{error.message.strip()}\n{found}") from None  # a frozen node stays unreachable
        raise
