from types import SimpleNamespace

import pytest
from ansible.errors import AnsibleConnectionFailure

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.become import advising

SILENCE = "Timeout (12s) waiting for privilege escalation prompt: "


def told(error, is_cut_off=False, prompt="[sudo via ansible] password:", ansible="2.19.3"):
    resets = []

    def execute(_command, sudoable):
        assert (resets, sudoable) == ([True], False), "A dead shared connection would never answer."
        if is_cut_off:
            raise AnsibleConnectionFailure("Connection timed out")

    connection = SimpleNamespace(reset=lambda: resets.append(True), become=SimpleNamespace(prompt=prompt))
    action = SimpleNamespace(_connection=connection, _low_level_execute_command=execute)
    with pytest.raises(AnsibleConnectionFailure) as raised, advising(action, ansible):
        raise AnsibleConnectionFailure(error)
    return str(raised.value)


def test_a_host_that_is_cut_off_gets_no_word_about_sudo():
    assert told(SILENCE, is_cut_off=True) == "Connection timed out"


def test_another_failure_stays_as_it_is():
    assert told("Permission denied (publickey)") == "Permission denied (publickey)"


@pytest.mark.parametrize(("how", "is_named"), [({}, True), ({"prompt": ""}, False), ({"ansible": "2.21.0"}, False)])
def test_sudo_rs_is_named_only_where_its_prompt_can_be_the_cause(how, is_named):
    text = told(SILENCE, **how)
    assert (text.startswith("SSH works"), "sudo-rs" in text) == (True, is_named)
