import pytest
from ansible import context
from ansible.cli.playbook import PlaybookCLI
from ansible.utils.context_objects import GlobalCLIArgs

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.command_line import command_line_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.problems import on_host, site


@pytest.fixture
def typed(monkeypatch, tmp_path):
    """What Ansible's own parser makes of a command line, in a clone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(context, "CLIARGS", context.CLIARGS)
    monkeypatch.setattr(GlobalCLIArgs, "_Singleton__instance", None)
    (tmp_path / "site.yml").touch()

    def parse(line):
        PlaybookCLI(["ansible-playbook", *line.split()]).parse()
        return command_line_of(context.CLIARGS)

    return parse


def test_a_command_logs_in_as_the_run_did(typed):
    found = typed("status.yml -i jetsons.ini -K --vault-password-file pass.txt -u me --limit a,b -e @more.yml")
    options = "-i jetsons.ini -K -u me --vault-password-file pass.txt -e @more.yml"
    assert found.spelt(on_host("see", "uptime", "-p"), ["a"]) == f"ansible a {options} -b -a 'uptime -p'"
    assert found.spelt(site("see", "--check"), ["a"]) == f"ansible-playbook site.yml {options} --limit a,b --check"


def test_a_variable_that_may_be_a_secret_is_left_out(typed):
    found = typed("status.yml -e llama_api_key=hush -e ansible_become_password=hush -e llama_hosts=boards")
    assert found.spelt(site("see"), []) == "ansible-playbook site.yml -e llama_hosts=boards"


def test_an_installed_collection_is_named_in_full(typed):
    assert typed("llamafleet.llamacpp.status").site == "llamafleet.llamacpp.site"
