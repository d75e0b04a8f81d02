"""Ansible blames sudo whenever a host is silent on a shared connection. Here the true cause is found."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase

from ...module_utils._contracts.hardware import version_tuple


@contextlib.contextmanager
def advising(action: ActionBase, ansible: str) -> Iterator[None]:
    try:
        yield
    except AnsibleError as error:  # older versions do not call it a failure of the connection
        if "waiting for privilege escalation prompt" not in str(error):
            raise
    else:
        return
    # A new connection has a time limit, and fails with SSH's own reason if the host is gone.
    action._connection.reset()
    action._low_level_execute_command("true", sudoable=False)
    has_password = bool(getattr(action._connection.become, "prompt", ""))
    raise AnsibleConnectionFailure(f"SSH works, but sudo did not answer in time. {_advice(has_password, ansible)}")


def _advice(has_password: bool, ansible: str) -> str:
    if has_password and version_tuple(ansible) < (2, 21):
        return (
            f"If this node has sudo-rs, as Ubuntu has since 25.10, ansible-core {ansible} does not know its prompt. "
            "Install ansible-core 2.21 or later, or set ansible_become_exe=sudo.ws."
        )
    return "The host may be overloaded, or slow to look up its own name. `-T 60` gives it a minute."
